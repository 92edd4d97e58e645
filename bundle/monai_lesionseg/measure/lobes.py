"""Infection by lobe, from another tool's lobe mask."""

from dataclasses import dataclass

import numpy as np

from monai_lesionseg.measure.chest import score
from monai_lesionseg.measure.sides import INFECTION, LEFT, RIGHT

LOBES = ("left_upper", "left_lower", "right_upper", "right_middle", "right_lower")

FIRST_VALUES = {"lungmask": 1, "TotalSegmentator 2": 10, "TotalSegmentator 1": 13}
"""Each tool numbers the lobes in the order of ``LOBES``, from its own first value."""

LOBE_SCORE_STEPS = (0.005, 0.05, 0.255, 0.495, 0.755)
"""1 to 4%, 5 to 25%, 26 to 49%, 50 to 75% and more, the last three after rounding to whole percent."""


@dataclass(frozen=True)
class Lobe:
    infection_ratio: float | None
    lung_ml: float | None
    infection_ml: float | None
    score: int


@dataclass(frozen=True)
class Lobes:
    """The five lobes, their summed score out of 25, and the shares of lung and infection that lie in no lobe."""

    lobes: dict[str, Lobe]
    ct_severity_score: int
    lung_outside: float
    infection_outside: float


def measure_lobes(mask: np.ndarray, lobe_mask: np.ndarray, voxel_ml: float | None) -> Lobes:
    """Divide the lung of a chest mask among the lobes.

    Raises:
        ValueError: if no known numbering puts the left lobes in the left lung and the right ones in the right.
    """
    counts = np.zeros(256 * 4, np.int64)
    for plane, lobe_plane in zip(mask, lobe_mask, strict=True):
        lung = plane > 0
        counts += np.bincount(lobe_plane[lung].astype(np.intp) * 4 + plane[lung], minlength=counts.size)
    table = counts.reshape(256, 4)  # Lobe value by mask value.

    def on_own_side(first: int) -> int:
        return int(table[first : first + 2, LEFT].sum() + table[first + 2 : first + 5, RIGHT].sum())

    first = max(FIRST_VALUES.values(), key=on_own_side)
    if on_own_side(first) < 0.7 * table[:, [LEFT, RIGHT]].sum() or not table[first : first + 5].any():
        raise ValueError(f"its values do not mark the five lobes of this scan as {', '.join(FIRST_VALUES)} do")

    lobes = {}
    for name, row in zip(LOBES, table[first : first + 5].tolist(), strict=True):
        lung, infection = sum(row), row[INFECTION]
        ratio = infection / lung if lung else None
        lung_ml, infection_ml = (None, None) if voxel_ml is None else (lung * voxel_ml, infection * voxel_ml)
        lobes[name] = Lobe(ratio, lung_ml, infection_ml, score(ratio or 0, LOBE_SCORE_STEPS))
    outside = table.sum(axis=0) - table[first : first + 5].sum(axis=0)
    return Lobes(
        lobes,
        sum(lobe.score for lobe in lobes.values()),
        float(outside.sum() / table.sum()),
        float(outside[INFECTION] / max(1, table[:, INFECTION].sum())),
    )
