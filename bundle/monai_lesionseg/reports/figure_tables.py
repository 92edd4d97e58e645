"""The tables of figures on a case's page, as text. The left lung comes before the right, as in every other output."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any, Self

from monai_lesionseg.measure.chest import MIN_LESION_ML, MIN_LESION_PIXELS
from monai_lesionseg.measure.tally import CONSOLIDATION_HU
from monai_lesionseg.reports.pages import (
    CT_SEVERITY,
    SIZES,
    ZONE_SEVERITY,
    Format,
    lookup,
    millilitres,
    percent,
    whole,
)

type Report = Mapping[str, Any]
type Columns = dict[str, tuple[str, Format]]
"""A title and a format, by the path to a figure."""

SIDES, THIRDS = ("left", "right"), ("upper", "middle", "lower")


@dataclass(frozen=True)
class Part:
    """A part of the lungs with its figures. A ``minor`` one lies within the part above it."""

    title: str
    figures: Report
    minor: bool = False


@dataclass(frozen=True)
class Table:
    """Rows of a title, whether the row is minor, and cells. The ``note`` goes below them."""

    id: str
    title: str
    columns: Sequence[str]
    rows: Sequence[tuple[str, bool, Sequence[str]]]
    note: str = ""

    @classmethod
    def of(cls, id: str, title: str, parts: Sequence[Part], columns: Columns, note: str = "") -> Self:
        """Tabulate the figures at the paths that ``columns`` has as keys, without the columns that no part has."""
        known = {path: c for path, c in columns.items() if any(lookup(p.figures, path) is not None for p in parts)}
        rows = [(p.title, p.minor, [form(lookup(p.figures, path)) for path, (_, form) in known.items()]) for p in parts]
        return cls(id, title, [name for name, _ in known.values()], rows, note)


EXTENT: Columns = {
    "infection_ratio": ("Infected", percent),
    "lung_ml": ("Lung, mL", millilitres),
    "infection_ml": ("Infection, mL", millilitres),
}
APPEARANCE: Columns = {
    "ground_glass_ratio": ("Ground glass", percent),
    "consolidation_ratio": ("Consolidation", percent),
    "lung_mean_hu": ("Lung, mean HU", whole),
    "infection_mean_hu": ("Infection, mean HU", whole),
}
_LOBE_SCORE: Columns = {"score": ("Lobe score", whole)}
DENSITIES: Columns = {
    "density.hyperinflated_ratio": ("Hyperinflated", percent),
    "density.normally_aerated_ratio": ("Normally aerated", percent),
    "density.poorly_aerated_ratio": ("Poorly aerated", percent),
    "density.non_aerated_ratio": ("Not aerated", percent),
    "density.below_950_ratio": ("Below -950 HU", percent),
    "density.percentile_15_hu": ("15th percentile, HU", whole),
    "density.mass_g": ("Tissue, g", whole),
}


def lobe_title(name: str) -> str:
    return f"{name.replace('_', ' ').capitalize()} lobe"


def lobes_heading(report: Report) -> str:
    if report.get("lobes_source") == "estimated":
        return "Lobes (estimated from the lungs' shape, not from the fissures)"
    return "Lobes (from the given mask)"


def sides_with(report: Report, *, lobes: bool) -> list[Part]:
    """Each lung, followed by its lobes or by its thirds."""
    parts = []
    for side in filter(report.get, SIDES):
        parts.append(Part(f"{side.capitalize()} lung", report[side]))
        if lobes:
            own = {name: lobe for name, lobe in (report.get("lobes") or {}).items() if name.startswith(side)}
            parts += [Part(lobe_title(name), lobe, minor=True) for name, lobe in own.items()]
        else:
            thirds = filter(report[side].get, THIRDS)
            parts += [Part(f"{third.capitalize()} third", report[side][third], minor=True) for third in thirds]
    return parts


def label_tables(report: Report) -> list[Table]:
    """The sizes of the labels of a task other than the chest."""
    parts = [Part(name.capitalize(), sizes) for name, sizes in report["labels"].items()]
    titles = {"ml": "Volume, mL", "area_fraction": "Share of the image", "area_mm2": "Area, mm²"}
    columns = {key: (titles.get(key, title.capitalize()), form) for key, (title, form) in SIZES.items()}
    return [Table.of("figures", "Figures", parts, columns)]


def chest_tables(report: Report) -> list[Table]:
    both = Part("Both lungs", report)
    tables = [_main_table(report, [both, *sides_with(report, lobes=False)])]
    if report.get("lobes"):
        lobes = [Part(lobe_title(name), lobe) for name, lobe in report["lobes"].items()]
        note = (
            f"The five sum to the {CT_SEVERITY}. "
            "A lobe scores 1 from 0.5%, 2 from 5%, 3 from 26%, 4 from 50% and 5 above 75%."
        )
        tables.append(Table.of("lobes", lobes_heading(report), lobes, EXTENT | _LOBE_SCORE, note))
    if report.get("density"):
        halves = [Part(f"{half.capitalize()} half", report[half]) for half in filter(report.get, ("front", "back"))]
        parts = [both, *sides_with(report, lobes=True), *halves]
        note = "The four bands of aeration are cut at -900, -500 and -100 HU."
        note += " The lobes are estimated." * (report.get("lobes_source") == "estimated")
        columns = {"infection_ratio": EXTENT["infection_ratio"]} | DENSITIES
        tables.append(Table.of("densities", "Densities", parts, columns, note))
    return tables


def _main_table(report: Report, parts: Sequence[Part]) -> Table:
    by_area = report.get("lung_ml") is None
    notes = [f"Percentages are of the lung in that row, {'by area, ' * by_area}infection included."]
    if report.get("consolidation_ratio") is not None:
        notes.append(f"Consolidation is infection at {CONSOLIDATION_HU} HU or more.")
    if report.get("severity_score") is not None:
        notes.append(
            f"The six thirds sum to the {ZONE_SEVERITY}. A third scores 1 from 0.5%, 2 from 25%, 3 from 50% and "
            "4 from 75%. The published six-zone score divides at landmarks instead."
        )
    # A count of 0 beside an infection would read as a contradiction.
    uncounted = [part for part in parts if part.figures["infection_ratio"] and not part.figures["lesion_count"]]
    if uncounted:
        least = f"{MIN_LESION_PIXELS} pixels" if by_area else f"{MIN_LESION_ML} mL"
        notes.append(f"* Only specks under {least}, or part of a lesion that counts where its centre lies.")
    parts = [Part(p.title, {**p.figures, "lesion_count": "*"}, p.minor) if p in uncounted else p for p in parts]
    counts: Columns = {"lesion_count": ("Lesions", str), "severity_score": ("Zone severity score", whole)}
    return Table.of("figures", "Figures", parts, EXTENT | APPEARANCE | counts, " ".join(notes))
