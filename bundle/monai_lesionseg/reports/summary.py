"""A cohort at a glance: summary.csv, the index page, and the table on the terminal."""

import re
from collections.abc import Collection, Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

from monai_lesionseg.io.tables import encode_table
from monai_lesionseg.reports.headlines import Row, headlines
from monai_lesionseg.reports.index_page import index_page

SUMMARY_FILES = ("summary.csv", "skipped.csv", "index.html")

_NOT_IN_CSV = ("schema_version", "warnings", "histogram")
_OPTIONAL_PARTS = ("upper", "middle", "lower", "density", "front", "back", "lobes")
"""Groups of figures that a report may have as None, which then get no column."""

type Skipped = Sequence[tuple[str, str]]


def summary_files(
    rows: Sequence[Row], skipped: Skipped, folder: Path | None = None, paths: Mapping[str, str] | None = None
) -> dict[str, bytes]:
    """The cohort's files, by name.

    Args:
        folder: where the cases' folders are, from which the index takes their thumbnails.
        paths: by case, the absolute path of its input, for the list of marks that a reviewer saves elsewhere.
    """
    flat = [dict(_flatten({name: value for name, value in row.items() if name not in _NOT_IN_CSV})) for row in rows]
    files = {"index.html": index_page(rows, skipped, folder, paths or {})}
    if skipped:
        files["skipped.csv"] = encode_table([{"input": path, "reason": reason} for path, reason in skipped])
    return files | {"summary.csv": encode_table(flat)}


def terminal_table(rows: Sequence[Row], skipped: Skipped) -> str:
    names = {"case": [printable(row["case"]) for row in rows], "status": [row["status"] for row in rows]}
    columns = headlines(rows)
    lines = aligned(names | {column.title: [column.text(row) for row in rows] for column in columns}, left=names)
    notes = [f"{column.title} = {column.meaning}" for column in columns if column.meaning]
    notes += [f"{row['case']}: {warning}" for row in rows for warning in row.get("warnings", [])]
    notes += [f"skipped {path}: {reason}." for path, reason in skipped]
    notes += [f"failed: {row['message']}" for row in rows if row["status"] == "failed"]
    return "\n".join([*lines, *map(printable, notes)])


def aligned(columns: Mapping[str, Sequence[str]], left: Collection[str]) -> list[str]:
    """The lines of a table. Columns align right, except for those named in ``left``."""
    padded = []
    for title, cells in columns.items():
        width, align = max(map(len, [title, *cells])), str.ljust if title in left else str.rjust
        padded.append([align(cell, width) for cell in (title, *cells)])
    return ["  ".join(cells).rstrip() for cells in zip(*padded, strict=True)]


def printable(text: str) -> str:
    """Text that cannot steer a terminal, and whose undecodable bytes cannot stop the printing."""
    return re.sub(r"[\x00-\x1f\x7f-\x9f\ud800-\udfff]", "?", text)


def _flatten(figures: Row, prefix: str = "") -> Iterator[tuple[str, Any]]:
    for name, value in figures.items():
        if isinstance(value, Mapping):
            yield from _flatten(value, prefix if name in ("tags", "labels") else f"{prefix}{name}_")
        elif value is not None or name not in _OPTIONAL_PARTS:
            yield prefix + name, value
