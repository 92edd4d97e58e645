"""The scores of cases, and their summary over a data set."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass

import numpy as np

from monai_lesionseg.measure.metrics import Agreement
from monai_lesionseg.measure.spread import Spread

OVERLAPS = ("dice", "iou", "recall", "precision", "specificity", "surface_dice")
DISTANCES = ("asd", "hd95")
DRAWS = 1000

Figures = Iterator[tuple[str, np.ndarray]]


@dataclass(frozen=True)
class CaseScore:
    """One case's agreement in each region. With ``nested`` regions, its ratio is the last region over the first."""

    regions: dict[str, Agreement]
    distance_unit: str
    nested: bool
    spread: Spread | None = None

    @property
    def last(self) -> Agreement:
        return list(self.regions.values())[-1]

    @property
    def ratios(self) -> tuple[float | None, float | None]:
        """The true ratio and the predicted one. Without nested regions, they are shares of the image."""
        outer, inner = next(iter(self.regions.values())), self.last
        true, predicted = (outer.true, outer.predicted) if self.nested else (inner.total, inner.total)
        return (
            inner.true / true if true and inner.true is not None else None,
            inner.predicted / predicted if predicted else None,
        )

    @property
    def ratio_error(self) -> float | None:
        """In percentage points. Finding no lung counts as a ratio of 0, so that such a case does not vanish."""
        true, predicted = self.ratios
        return None if true is None else 100 * abs((predicted or 0) - true)

    def row(self) -> dict[str, float | str | None]:
        row: dict[str, float | str | None] = {
            f"{name}_{metric}": getattr(part, metric)
            for metric in (*OVERLAPS, *DISTANCES)
            for name, part in self.regions.items()
        }
        row["distance_unit"] = self.distance_unit
        row["true_ratio"], row["predicted_ratio"] = self.ratios
        row["ratio_error_points"] = self.ratio_error
        return row | ({"spread_points": self.spread.points, "review": self.spread.review} if self.spread else {})


def summarize(scores: Sequence[CaseScore]) -> dict[str, float | None]:
    """Means over the cases with a non-empty truth. Cases with an empty truth or prediction are counted apart."""
    summary: dict[str, float | None] = {"cases": len(scores)}
    for name, (value,) in _figures(scores, np.ones((1, len(scores)))).items():
        summary[name] = None if not np.isfinite(value) else int(value) if name.endswith("_cases") else float(value)
    return summary


def intervals(scores: Sequence[CaseScore], patients: Sequence[str]) -> dict[str, tuple[float, float]]:
    """The 95% percentile interval of each figure, from drawing whole patients with replacement. One gives none."""
    names, owners = np.unique(patients, return_inverse=True)
    if len(names) < 2:
        return {}
    draws = np.random.default_rng(0).multinomial(len(names), np.full(len(names), 1 / len(names)), DRAWS)
    bounds = {}
    for name, values in _figures(scores, draws[:, owners].astype(float)).items():
        if not name.endswith("_cases") and (known := values[np.isfinite(values)]).size:
            low, high = np.percentile(known, [2.5, 97.5]).tolist()
            bounds[name] = low, high
    return bounds


@dataclass(frozen=True)
class _Bootstrap:
    """Statistics over the cases, for many bootstrap samples at once. A value of None is left out.

    Attributes:
        counts: ``(samples, cases)``, how often each sample holds each case. A row of ones is the data set itself.
    """

    counts: np.ndarray

    def sum(self, values: Iterable[float | None]) -> np.ndarray:
        return self.counts @ np.nan_to_num(np.array(list(values), float))

    def mean(self, values: Iterable[float | None]) -> np.ndarray:
        array = np.array(list(values), float)
        return self.sum(array) / self.sum(np.isfinite(array))

    def covariance(self, x: np.ndarray, y: np.ndarray) -> np.ndarray:
        known = self.sum(np.isfinite(x * y))
        return (self.mean(x * y) - self.mean(x) * self.mean(y)).round(14) * known / (known - 1)

    def correlation(self, x: np.ndarray, y: np.ndarray) -> np.ndarray:
        return (self.covariance(x, y) / np.sqrt(self.covariance(x, x) * self.covariance(y, y))).clip(-1, 1)


def _figures(scores: Sequence[CaseScore], counts: np.ndarray) -> dict[str, np.ndarray]:
    if not scores:
        return {}
    draws = _Bootstrap(counts)
    figures: dict[str, np.ndarray] = {}
    with np.errstate(divide="ignore", invalid="ignore"):
        for region in scores[0].regions:
            figures |= {f"{region}_{name}": values for name, values in _region_figures(scores, region, draws)}
        return figures | dict(_ratio_figures(scores, draws))


def _region_figures(scores: Sequence[CaseScore], region: str, draws: _Bootstrap) -> Figures:
    parts = [score.regions[region] for score in scores]
    for metric in OVERLAPS:
        yield metric, draws.mean(getattr(part, metric) for part in parts)
    for metric in DISTANCES:
        for unit in sorted({score.distance_unit for score in scores}):
            values = (
                getattr(score.regions[region], metric) if score.distance_unit == unit else None for score in scores
            )
            yield f"{metric}_{unit}", draws.mean(values)
    true, predicted, shared, total = (
        draws.sum(None if part.true is None else getattr(part, count) for part in parts)
        for count in ("true", "predicted", "shared", "total")
    )
    union = true + predicted - shared
    yield "pooled_dice", np.where(true, 2 * shared / (true + predicted), np.nan)
    yield "miou", np.where(true, (shared / union + (total - union) / (total - shared)) / 2, np.nan)
    yield "missed_cases", draws.sum(bool(part.true) and not part.predicted for part in parts)
    yield "empty_cases", draws.sum(part.true == 0 for part in parts)


def _ratio_figures(scores: Sequence[CaseScore], draws: _Bootstrap) -> Figures:
    true, predicted = np.array([score.ratios for score in scores], float).T
    predicted = np.where(np.isnan(true), np.nan, np.nan_to_num(predicted))
    difference = 100 * (predicted - true)
    error, bias, deviation = abs(difference), draws.mean(difference), np.sqrt(draws.covariance(difference, difference))
    yield "ratio_error_points", draws.mean(error)
    yield "positive_ratio_error_points", draws.mean(np.where(true > 0, error, np.nan))
    yield "false_positive_ratio", draws.mean(np.where(true == 0, predicted, np.nan))
    yield "ratio_correlation", draws.correlation(true, predicted)
    yield "ratio_bias_points", bias
    yield "ratio_lower_limit_points", bias - 1.96 * deviation
    yield "ratio_upper_limit_points", bias + 1.96 * deviation
    if spreads := [score.spread for score in scores if score.spread]:
        points = np.where(np.isnan(true), np.nan, [spread.points for spread in spreads])
        flagged = np.array([spread.review for spread in spreads])
        yield "spread_points", draws.mean(points)
        yield "spread_error_correlation", draws.correlation(points, error)
        yield "review_cases", draws.sum(flagged)
        yield "review_ratio_error_points", draws.mean(np.where(flagged, error, np.nan))
        yield "unflagged_ratio_error_points", draws.mean(np.where(flagged, np.nan, error))
