"""change.html: two scans of one patient side by side, with what changed between them."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import asdict, replace
from typing import Any

import numpy as np

from monai_lesionseg.io.image import Image
from monai_lesionseg.io.pictures import colour_of
from monai_lesionseg.measure.sides import INFECTION
from monai_lesionseg.reports.display import THUMBNAIL, Display
from monai_lesionseg.reports.figure_tables import (
    APPEARANCE,
    DENSITIES,
    EXTENT,
    SIDES,
    Part,
    Table,
    lobe_title,
    sides_with,
)
from monai_lesionseg.reports.landmarks import key_slices, large_lesions, worst_slice
from monai_lesionseg.reports.pages import (
    CT_SEVERITY,
    ZONE_SEVERITY,
    lookup,
    millilitres,
    percent,
    points,
    render,
    signed,
    whole,
)
from monai_lesionseg.reports.regions import Region, chest_regions

type Align = Callable[[np.ndarray, Sequence[int]], np.ndarray]

_LUNG, _RESOLVED, _PERSISTING, _NEW = 1, 2, 3, 4
_CODE_OF_CHANGE = np.array([0, _NEW, _PERSISTING, _RESOLVED], np.uint8)
"""From a change map's values to the viewer's codes, of which the highest is drawn on top."""

_CHANGES = [
    Region("lung", "lung", (200, 200, 200), (_LUNG, _RESOLVED, _PERSISTING, _NEW)),
    Region("resolved", "lesion", colour_of(1), (_RESOLVED,)),
    Region("persisting", "lesion", colour_of(4), (_PERSISTING,)),
    Region("new", "lesion", colour_of(INFECTION), (_NEW,)),
]


def change_page(
    name: str,
    before: Image,
    before_mask: np.ndarray,
    after: Image,
    after_mask: np.ndarray,
    change_map: np.ndarray | None,
    align: Align | None,
    report: Mapping[str, Any],
    window: Sequence[float] | None,
    *,
    in_cohort: bool = False,
) -> dict[str, bytes]:
    """A self-contained page and its thumbnail, by file name.

    Args:
        change_map: new, persisting and resolved infection on the first scan's grid, or None if the lungs did not align.
        align: deforms a volume on the second scan's grid onto the given slices of the first.
        in_cohort: whether there is an index in the folder above, for the page to link to.
    """
    first = Display.of(before, before_mask, window, chest_regions())
    frame, titles = first.frame, ("Before", "After")
    if change_map is None or align is None:
        second = Display.of(after, after_mask, window, first.regions)
        landmarks = [first.start, *large_lesions(frame, first.masks, INFECTION)]
    else:
        first, titles = _with_changes(first, change_map), ("Before", "After, deformed to fit")
        second = replace(first, planes=align(after.voxels, frame.slices)[:, frame.rows, frame.columns])
        landmarks = [first.start, *large_lesions(frame, first.masks, _NEW, "new")]
        landmarks += large_lesions(frame, first.masks, _RESOLVED, "resolved")

    displays, prints = dict(zip(titles, (first, second), strict=True)), []
    for key_slice in key_slices(frame, landmarks, 2):
        for title, display in displays.items():
            z = int((key_slice + 0.5) / len(frame.slices) * len(display.planes))
            prints.append((f"{title}, slice {display.frame.numbers[z]}", display.axial(z)))
    page = render(
        "change.html",
        name=name,
        sources={"before": str(before.source), "after": str(after.source)},
        in_cohort=in_cohort,
        report=report,
        stacks={title: display.stack(share=0.5) for title, display in displays.items()},
        regions=first.regions,
        landmarks=[asdict(landmark) for landmark in landmarks],
        has_sides=True,
        prints=prints,
        difference=signed(points)(report["difference"]["infection_ratio"]),
        tables=_tables(report),
    )
    return {"change.html": page, THUMBNAIL: first.thumbnail()}


def _with_changes(display: Display, change_map: np.ndarray) -> Display:
    """The first scan with the change map in place of its mask, opening where the most is new or resolved."""
    changes = display.frame.planes(change_map)
    masks = [np.maximum(mask > 0, _CODE_OF_CHANGE.take(c)) for mask, c in zip(display.masks, changes, strict=True)]
    totals = {code: sum(np.count_nonzero(mask == code) for mask in masks) for code in (_NEW, _RESOLVED)}
    label = max(totals, key=totals.__getitem__) if any(totals.values()) else _PERSISTING
    name = f"Most {_CHANGES[label - 1].name}"
    worst = worst_slice(masks, label)
    return replace(display, masks=masks, regions=_CHANGES, label=label, worst=worst, start_name=name)


def _tables(report: Mapping[str, Any]) -> list[Table]:
    moments = [report[key] for key in ("before", "after", "difference")]
    scores = {"ct_severity_score": (CT_SEVERITY, whole), "severity_score": (ZONE_SEVERITY, whole)}
    rows = []
    for path, (title, form) in (EXTENT | scores | APPEARANCE | DENSITIES).items():
        before, after, difference = (lookup(figures, path) for figures in moments)
        if before is not None or after is not None:
            change = signed(points if form is percent else form)(difference)
            rows.append((title, False, [form(before), form(after), change]))
    tables = [Table("figures", "Both lungs", ["Before", "After", "Difference"], rows)]

    has_lobes = bool(report["difference"].get("lobes"))
    lobes, kinds = report.get("lobes") or {}, ("new", "persisting", "resolved")
    changes = {lobe_title(name): lobe for name, lobe in lobes.items()}
    for side in SIDES if lobes else ():
        own = [lobe for name, lobe in lobes.items() if name.startswith(side)]
        changes[f"{side.capitalize()} lung"] = {f"{kind}_ml": sum(lobe[f"{kind}_ml"] for lobe in own) for kind in kinds}
    parts = []
    for before, after, difference in zip(*(sides_with(figures, lobes=has_lobes) for figures in moments), strict=True):
        figures = {"before": before.figures, "after": after.figures, "difference": difference.figures}
        parts.append(Part(before.title, figures | changes.get(before.title, {}), before.minor))
    columns = {
        "before.infection_ratio": ("Infected before", percent),
        "after.infection_ratio": ("Infected after", percent),
        "difference.infection_ratio": ("Difference", signed(points)),
        **{f"{kind}_ml": (f"{kind.capitalize()}, mL", millilitres) for kind in kinds},
    }
    note = "Lobes are estimated from the lungs' shape, unless a mask of them was given." * has_lobes
    return [*tables, Table.of("places", "By side and lobe" if has_lobes else "By side", parts, columns, note)]
