"""A cohort at a glance: summary.csv, the index page, and the table on the terminal.

A row is a case's ``case``, ``input``, ``status`` and ``message``, followed by its report.
"""

import re
from collections.abc import Collection, Iterator, Mapping, Sequence
from typing import Any

from monai_lesionseg.io.tables import encode_table
from monai_lesionseg.reports.pages import SIZES, millilitres, percent, render

SUMMARY_FILES = ("summary.csv", "skipped.csv", "index.html")

Row = Mapping[str, Any]
Skipped = Sequence[tuple[str, str]]


def summary_files(rows: Sequence[Row], skipped: Skipped) -> dict[str, bytes]:
    flat = [dict(_flatten({k: v for k, v in row.items() if k not in ("schema_version", "warnings")})) for row in rows]
    files = {"index.html": render("index.html", rows=rows, headlines=_headlines(rows), skipped=skipped)}
    if skipped:
        files["skipped.csv"] = encode_table([{"input": path, "reason": reason} for path, reason in skipped])
    return files | {"summary.csv": encode_table(flat)}


def terminal_table(rows: Sequence[Row], skipped: Skipped) -> str:
    columns = {"case": [printable(row["case"]) for row in rows], "status": [row["status"] for row in rows]}
    lines = aligned(columns | _headlines(rows), left=columns)
    notes = [f"{row['case']}: {warning}" for row in rows for warning in row.get("warnings", [])]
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


def _headlines(rows: Sequence[Row]) -> dict[str, list[str]]:
    """The few figures worth a column, as text."""
    if sizes := dict.fromkeys(
        (name, key) for row in rows for name, own in row.get("labels", {}).items() for key in own
    ):
        return {
            f"{name} {SIZES[key][0]}": [SIZES[key][1](row.get("labels", {}).get(name, {}).get(key)) for row in rows]
            for name, key in sizes
        }
    ratios = {
        "infection": [percent(row.get("infection_ratio")) for row in rows],
        "left": [percent(row.get("left", {}).get("infection_ratio")) for row in rows],
        "right": [percent(row.get("right", {}).get("infection_ratio")) for row in rows],
    }
    if all(row.get("lung_ml") is None for row in rows):
        return ratios
    return ratios | {
        "lung mL": [millilitres(row.get("lung_ml")) for row in rows],
        "infection mL": [millilitres(row.get("infection_ml")) for row in rows],
    }


def _flatten(figures: Row, prefix: str = "") -> Iterator[tuple[str, Any]]:
    for name, value in figures.items():
        if isinstance(value, Mapping):
            yield from _flatten(value, prefix if name in ("tags", "labels") else f"{prefix}{name}_")
        elif value is not None or name not in ("upper", "middle", "lower"):
            yield prefix + name, value
