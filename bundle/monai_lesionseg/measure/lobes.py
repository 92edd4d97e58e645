"""The five lobes: their numbering, and their figures."""

from dataclasses import dataclass

import numpy as np

from monai_lesionseg.measure.density import Density, density_of
from monai_lesionseg.measure.severity import LOBE_SCORE_STEPS, score
from monai_lesionseg.measure.sides import LEFT, RIGHT
from monai_lesionseg.measure.tally import Tally, lung_and_infection

LOBES = ("left_upper", "left_lower", "right_upper", "right_middle", "right_lower")
"""A lobe map numbers the lobes from 1 in this order, as lungmask does, and is 0 outside the lung."""

FIRST_VALUES = {"lungmask": 1, "TotalSegmentator 2": 10, "TotalSegmentator 1": 13}
"""Each tool numbers the lobes in the order of ``LOBES``, from its own first value."""


@dataclass(frozen=True)
class Lobe:
    """One lobe. Its ``score``, from 0 to 5, is its part of the CT severity score."""

    infection_ratio: float | None
    lung_ml: float | None
    infection_ml: float | None
    score: int
    density: Density | None = None


def measure_lobes(tally: Tally, voxel_ml: float | None, *, densities: bool) -> dict[str, Lobe]:
    lobes = {}
    for value, name in enumerate(LOBES, start=1):
        voxels, infected = lung_and_infection(tally.by_hu[:, value])
        lung, infection = int(voxels.sum()), int(infected.sum())
        ratio = infection / lung if lung else None
        lung_ml, infection_ml = (None, None) if voxel_ml is None else (lung * voxel_ml, infection * voxel_ml)
        density = density_of(voxels, voxel_ml) if densities else None
        lobes[name] = Lobe(ratio, lung_ml, infection_ml, score(ratio or 0, LOBE_SCORE_STEPS), density)
    return lobes


def as_lobe_map(mask: np.ndarray, given: np.ndarray) -> np.ndarray:
    """The lobe map of a chest mask, from another tool's mask of the same scan.

    Raises:
        ValueError: if no known numbering puts the left lobes in the left lung and the right ones in the right.
    """
    counts = np.zeros(256 * 4, np.int64)
    for plane, given_plane in zip(mask, given, strict=True):
        lung = plane > 0
        counts += np.bincount(given_plane[lung].astype(np.intp) * 4 + plane[lung], minlength=counts.size)
    table = counts.reshape(256, 4)  # Given value by mask value.

    def on_own_side(first: int) -> int:
        return int(table[first : first + 2, LEFT].sum() + table[first + 2 : first + 5, RIGHT].sum())

    first = max(FIRST_VALUES.values(), key=on_own_side)
    if on_own_side(first) < 0.7 * table[:, [LEFT, RIGHT]].sum() or not table[first : first + 5].any():
        raise ValueError(f"its values do not mark the five lobes of this scan as {', '.join(FIRST_VALUES)} do")
    return (given - np.uint8(first - 1)) * ((given >= first) & (given < first + 5) & (mask > 0))
