"""How far the members of an ensemble differ. It is no confidence interval: they can all be wrong alike."""

from dataclasses import dataclass

import numpy as np

REVIEW_POINTS, REVIEW_SHARE = 1.0, 0.25
"""A case is flagged where the spread reaches both this many percentage points and this share of the highest ratio."""


@dataclass(frozen=True)
class Spread:
    """The range of the members' ratios."""

    members: int
    lowest_ratio: float
    highest_ratio: float

    @property
    def points(self) -> float:
        return 100 * (self.highest_ratio - self.lowest_ratio)

    @property
    def review(self) -> bool:
        return self.points >= max(REVIEW_POINTS, 100 * REVIEW_SHARE * self.highest_ratio)


def ratio_of(mask: np.ndarray, last: int, *, nested: bool) -> float:
    """The ``last`` region over the first if they are nested, and else over the image."""
    whole = np.count_nonzero(mask) if nested else mask.size
    return float(np.count_nonzero(mask == last) / max(1, whole))
