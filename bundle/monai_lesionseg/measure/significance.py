"""Whether models differ by more than chance."""

import warnings
from collections.abc import Sequence

import numpy as np
from scipy import stats

STAR_LEVELS = (0.05, 0.01, 0.001)


def paired_p(a: np.ndarray, b: np.ndarray) -> float | None:
    """The two-sided p of a paired t-test, or None for fewer than two pairs."""
    if len(a) < 2:
        return None
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", RuntimeWarning)  # Differences that are all alike have no variance.
        return 1.0 if np.array_equal(a, b) else float(stats.ttest_rel(a, b).pvalue)


def holm(p_values: Sequence[float]) -> list[float]:
    """Holm's correction for testing several hypotheses.

    >>> holm([0.04, 0.01, 0.03])
    [0.06, 0.03, 0.06]
    """
    order = np.argsort(p_values)
    stepped = np.maximum.accumulate(np.asarray(p_values)[order] * np.arange(len(order), 0, -1))
    return np.minimum(stepped, 1)[np.argsort(order)].tolist()


def stars(p: float) -> str:
    return "*" * sum(p < level for level in STAR_LEVELS)


def anova(groups: Sequence[Sequence[float] | np.ndarray]) -> tuple[float, float] | None:
    """F and p of a one-way ANOVA, or None unless there are two groups or more, all repeated and not all constant."""
    if len(groups) < 2 or min(map(len, groups)) < 2 or not any(np.ptp(group) for group in groups):
        return None
    result = stats.f_oneway(*groups)
    return float(result.statistic), float(result.pvalue)
