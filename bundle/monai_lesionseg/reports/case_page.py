"""report.html: a case's figures beside a viewer of its scan and mask."""

from collections.abc import Mapping, Sequence
from dataclasses import asdict
from typing import Any

import numpy as np

from monai_lesionseg.io.image import Image
from monai_lesionseg.reports.charts import density_chart
from monai_lesionseg.reports.display import THUMBNAIL, Display
from monai_lesionseg.reports.figure_tables import chest_tables, label_tables, sides_with
from monai_lesionseg.reports.landmarks import key_slices, large_lesions
from monai_lesionseg.reports.pages import CT_SEVERITY, ZONE_SEVERITY, render
from monai_lesionseg.reports.regions import chest_regions, label_regions, with_lobes


def case_page(
    name: str,
    scan: Image,
    mask: np.ndarray,
    report: Mapping[str, Any],
    labels: Mapping[str, str],
    window: Sequence[float] | None,
    lobes: np.ndarray | None = None,
    *,
    in_cohort: bool = True,
) -> dict[str, bytes]:
    """A self-contained page and its thumbnail, by file name. The page opens on the most of the last label.

    Args:
        lobes: a lobe mask with the values 1 to 5, which the viewer can draw.
        in_cohort: whether there is an index in the folder above, for the page to link to.
    """
    is_chest = "labels" not in report
    regions = chest_regions(lobes=lobes is not None) if is_chest else label_regions(labels)
    display = Display.of(scan, mask, window, regions)
    frame, landmarks = display.frame, [display.start]
    lobe_planes = None if lobes is None else frame.planes(lobes)
    if scan.grid.voxel_ml:
        landmarks += large_lesions(frame, display.masks, display.label, lobes=lobe_planes)

    if len(mask) > 1:
        prints = [(f"Slice {frame.numbers[z]}", display.axial(z)) for z in key_slices(frame, landmarks, 3)]
        prints.append(("Coronal view", display.coronal(display.start.point[1])))
    else:
        prints = [("", display.axial(0))]

    scores = {CT_SEVERITY: report.get("ct_severity_score"), ZONE_SEVERITY: report.get("severity_score")}
    page = render(
        "case.html",
        name=name,
        source=str(scan.source),
        in_cohort=in_cohort,
        report=report,
        stacks={"": display.stack(map(with_lobes, display.masks, lobe_planes, strict=True) if lobe_planes else None)},
        regions=regions,
        landmarks=[asdict(landmark) for landmark in landmarks],
        has_sides=bool(report.get("left")),
        prints=prints,
        scores={title: score for title, score in scores.items() if score is not None},
        places=sides_with(report, lobes=bool(report.get("lobes"))),
        tables=chest_tables(report) if is_chest else label_tables(report),
        histogram=report.get("histogram") and density_chart(report["histogram"]),
    )
    return {"report.html": page, THUMBNAIL: display.thumbnail()}
