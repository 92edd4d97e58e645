"""The scores of cases, and their summary over a data set."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from statistics import fmean

from monai_lesionseg.measure.metrics import Agreement


@dataclass(frozen=True)
class CaseScore:
    """One case's agreement in each region. With ``nested`` regions, its ratio is the last region over the first."""

    regions: dict[str, Agreement]
    asd_unit: str
    nested: bool

    @property
    def ratios(self) -> tuple[float | None, float | None]:
        """The true ratio and the predicted one."""
        parts = list(self.regions.values())
        outer, inner = parts[0], parts[-1]
        true = inner.true / outer.true if outer.true and inner.true is not None else None
        return true, inner.predicted / outer.predicted if outer.predicted else None

    @property
    def ratio_error(self) -> float | None:
        """In percentage points. Finding no lung counts as a ratio of 0, so that such a case does not vanish."""
        true, predicted = self.ratios
        return None if true is None else 100 * abs((predicted or 0) - true)

    def row(self) -> dict[str, float | str | None]:
        row: dict[str, float | str | None] = {
            f"{name}_{metric}": getattr(part, metric)
            for metric in ("dice", "iou", "asd")
            for name, part in self.regions.items()
        }
        row["asd_unit"] = self.asd_unit
        if self.nested:
            row["true_ratio"], row["predicted_ratio"] = self.ratios
            row["ratio_error_points"] = self.ratio_error
        return row


def summarize(scores: Sequence[CaseScore]) -> dict[str, float | None]:
    """Means over the cases with a non-empty truth. Cases with an empty truth or prediction are counted apart."""
    summary: dict[str, float | None] = {"cases": len(scores)}
    if not scores:
        return summary
    for name in scores[0].regions:
        labelled = [(score, part) for score in scores if (part := score.regions[name]).true is not None]
        parts = [part for _, part in labelled]
        pooled = Agreement(
            sum(p.true or 0 for p in parts), sum(p.predicted for p in parts), sum(p.shared for p in parts)
        )
        summary |= {
            f"{name}_dice": _mean(part.dice for part in parts),
            f"{name}_iou": _mean(part.iou for part in parts),
            f"{name}_pooled_dice": pooled.dice,
            f"{name}_missed_cases": sum(bool(part.true) and not part.predicted for part in parts),
            f"{name}_empty_cases": sum(not part.true for part in parts),
        }
        for unit in sorted({score.asd_unit for score in scores}):
            summary[f"{name}_asd_{unit}"] = _mean(part.asd for score, part in labelled if score.asd_unit == unit)
    if scores[0].nested:
        summary["ratio_error_points"] = _mean(score.ratio_error for score in scores)
        summary["false_positive_ratio"] = _mean(score.ratios[1] for score in scores if score.ratios[0] == 0)
    return summary


def _mean(values: Iterable[float | None]) -> float | None:
    known = [value for value in values if value is not None]
    return fmean(known) if known else None
