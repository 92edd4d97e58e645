"""report.html."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from monai_lesionseg.io.appearance import value_range
from monai_lesionseg.io.image import Image
from monai_lesionseg.io.pictures import colour_of
from monai_lesionseg.measure.chest import CONSOLIDATION_HU
from monai_lesionseg.measure.coverage import slice_areas
from monai_lesionseg.reports.pages import render
from monai_lesionseg.reports.views import SIDE, View

MAX_SLICES = 80
"""The slider's stops. More would add size and time, and the mask is there for a proper viewer."""


def case_page(
    name: str,
    scan: Image,
    mask: np.ndarray,
    report: Mapping[str, Any],
    labels: Mapping[str, str],
    window: Sequence[float] | None,
) -> bytes:
    """One self-contained page. The last label, such as infection, decides which planes are shown first."""
    voxels, (slice_mm, row_mm, column_mm) = scan.voxels, scan.grid.spacing
    window = window or value_range(voxels)
    top = max(map(int, labels))
    areas = slice_areas(mask)
    lesions = np.array([np.count_nonzero(plane == top, axis=1) for plane in mask])  # By slice and row.
    by_slice = lesions.sum(axis=1)

    first = int((by_slice if by_slice.any() else areas).argmax())
    used = np.flatnonzero(areas) if areas.any() else np.arange(len(mask))
    shown = sorted({first, *np.linspace(used[0], used[-1], MAX_SLICES).round().astype(int).tolist()}, reverse=True)
    side = SIDE if len(mask) > 1 else min(max(SIDE, *mask.shape), 2 * SIDE)
    slices = [View.of(voxels[z], mask[z], (row_mm, column_mm), window, side).data_urls() for z in shown]

    coronal = None
    if len(mask) > 1:
        row = int((lesions.sum(axis=0) if by_slice.any() else np.count_nonzero(mask[first], axis=1)).argmax())
        coronal = View.of(voxels[::-1, row], mask[::-1, row], (slice_mm, column_mm), window).data_urls()
    return render(
        "case.html",
        name=name,
        report=report,
        legend={label: "#{:02x}{:02x}{:02x}".format(*colour_of(int(value))) for value, label in labels.items()},
        viewer={"pictures": slices, "numbers": [len(mask) - z for z in shown], "total": len(mask)},
        first=shown.index(first),
        coronal=coronal,
        profiles=[_profile(part, areas.max()) for part in (areas, by_slice)],
        largest_cm2=areas.max() * row_mm * column_mm / 100,
        consolidation_hu=CONSOLIDATION_HU,
    )


def _profile(areas: np.ndarray, full: int) -> str:
    """SVG points of the area in each slice, head first, 100 wide and a unit a slice high."""
    widths = 100 * areas[::-1] / max(1, full)
    return " ".join(["0,0", *(f"{w:.1f},{z} {w:.1f},{z + 1}" for z, w in enumerate(widths)), f"0,{len(areas)}"])
