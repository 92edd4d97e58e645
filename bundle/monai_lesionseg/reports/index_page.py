"""index.html: every case of a cohort, to sort, filter and review."""

import json
import zlib
from collections import Counter
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from monai_lesionseg.reports.charts import Chart, cohort_chart
from monai_lesionseg.reports.display import THUMBNAIL
from monai_lesionseg.reports.headlines import Headline, Row, headlines
from monai_lesionseg.reports.pages import render
from monai_lesionseg.reports.views import data_url

GROUPS = {"scans": "Scans", "slices": "Single slices and pictures", "pairs": "Pairs of scans", "failed": "Failed"}
"""A ratio by area does not compare with one by volume, so these are listed and plotted apart."""


def index_page(
    rows: Sequence[Row], skipped: Sequence[tuple[str, str]], folder: Path | None, paths: Mapping[str, str]
) -> bytes:
    columns = headlines(rows)
    cases = [_case(row, columns, paths.get(row["case"], row["input"])) for row in rows]
    counts = Counter(case["group"] for case in cases)
    groups = {group: title for group, title in GROUPS.items() if counts[group]}
    members = {title: [row for row in rows if _group(row) == group] for group, title in groups.items()}
    return render(
        "index.html",
        cases=cases,
        groups=groups,
        columns=columns,
        charts=[chart for title, own in members.items() if (chart := _chart(title, own))],
        thumbnails={row["case"]: url for row in rows if folder and (url := _thumbnail(folder / row["case"]))},
        reviewable="pairs" not in groups,
        skipped=skipped,
    )


def _group(row: Row) -> str:
    if row["status"] != "ok":
        return "failed"
    if isinstance(row.get("difference"), Mapping):
        return "pairs"
    sizes = row["labels"].values() if isinstance(row.get("labels"), Mapping) else ()
    return "slices" if row.get("lung_ml") is None and all(size.get("ml") is None for size in sizes) else "scans"


def _case(row: Row, columns: Sequence[Headline], path: str) -> dict[str, Any]:
    """What the page's script knows of a case."""
    values = [column.value(row) for column in columns]
    corrected = row.get("corrected") is True
    tags = row["tags"] if isinstance(row.get("tags"), Mapping) else {}
    result = [corrected, *(value for value in values if value is not None)]
    return {
        "name": row["case"],
        "source": " · ".join([row["input"], *(f"{keyword}: {value}" for keyword, value in tags.items())]),
        "path": path,
        "group": _group(row),
        "values": values,
        "texts": [column.form(value) for column, value in zip(columns, values, strict=True)],
        "note": row["message"],
        "warned": row["status"] == "ok" and bool(row.get("warnings")),
        "corrected": corrected,
        "revision": zlib.crc32(json.dumps(result).encode()),  # A reviewer's mark lapses when this changes.
    }


def _chart(title: str, rows: Sequence[Row]) -> Chart | None:
    """The distribution of the group's main figure, which for several labels is the size of the last."""
    main = [
        c for c in headlines(rows) if c.title in ("infection", "difference") or c.keys[-1] in ("area_fraction", "ml")
    ]
    if not main:
        return None
    values = [value for row in rows if (value := main[-1].value(row)) is not None]
    return cohort_chart(f"{title}, counted by {main[-1].title}", values, main[-1].form)


def _thumbnail(folder: Path) -> str | None:
    path = folder / THUMBNAIL
    return data_url(path.read_bytes()) if path.is_file() else None
