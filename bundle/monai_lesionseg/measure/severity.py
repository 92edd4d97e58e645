"""The two severity scores. A part of the lungs scores a point for each step that its infection ratio reaches."""

from collections.abc import Sequence

ZONE_SCORE_STEPS = (0.005, 0.25, 0.5, 0.75)
"""For each third of each lung's height. The six sum to the zone severity score, out of 24."""

LOBE_SCORE_STEPS = (0.005, 0.05, 0.255, 0.495, 0.755)
"""For each lobe: 1 to 4%, 5 to 25%, 26 to 49%, 50 to 75% and more, the last three after rounding to whole percent.

The five sum to the CT severity score, out of 25.
"""


def score(ratio: float, steps: Sequence[float]) -> int:
    return sum(ratio >= step for step in steps)
