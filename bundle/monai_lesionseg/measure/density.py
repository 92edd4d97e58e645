"""How dense the lungs are. Each function takes counts of voxels in the bins of ``HU``."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from monai_lesionseg.measure.tally import HU

AERATION_CUTS_HU = (-900, -500, -100)
"""Where normally aerated, poorly aerated and non-aerated lung begin. Below the first, lung is hyperinflated."""

EMPHYSEMA_HU = -950

_HISTOGRAM_EDGES = range(-1100, 201, 20)


@dataclass(frozen=True)
class Density:
    """The densities of a part of the lungs. The first four ratios are shares of its volume, and sum to 1."""

    hyperinflated_ratio: float
    normally_aerated_ratio: float
    poorly_aerated_ratio: float
    non_aerated_ratio: float
    below_950_ratio: float
    percentile_15_hu: int
    mass_g: float | None


@dataclass(frozen=True)
class Histogram:
    """The shares of the whole lung in each bin of HU. ``lung`` includes the infection, and sums to 1."""

    first_hu: int
    step_hu: int
    lung: list[float]
    infection: list[float]


def density_of(voxels: np.ndarray, voxel_ml: float | None) -> Density | None:
    """The densities of a part of the lungs, or None if it is empty."""
    if not (total := int(voxels.sum())):
        return None
    hyperinflated, normal, poor, airless = (_binned(voxels, AERATION_CUTS_HU) / total).tolist()
    return Density(
        hyperinflated_ratio=hyperinflated,
        normally_aerated_ratio=normal,
        poorly_aerated_ratio=poor,
        non_aerated_ratio=airless,
        below_950_ratio=float(_binned(voxels, [EMPHYSEMA_HU])[0] / total),
        percentile_15_hu=int(HU[np.searchsorted(100 * voxels.cumsum(), 15 * total)]),
        # Lung is taken as a mixture of gas, at -1000 HU, and of tissue, at 0 HU and 1 g/mL.
        mass_g=None if voxel_ml is None else float(voxels @ (1 + HU / 1000)) * voxel_ml,
    )


def histogram_of(lung: np.ndarray, infection: np.ndarray) -> Histogram | None:
    """The histogram, or None if there is no lung. Its two end bins also take whatever lies beyond them."""
    if not (total := lung.sum()):
        return None
    lung, infection = (_binned(voxels, _HISTOGRAM_EDGES[1:-1]) / total for voxels in (lung, infection))
    return Histogram(_HISTOGRAM_EDGES.start, _HISTOGRAM_EDGES.step, lung.tolist(), infection.tolist())


def _binned(voxels: np.ndarray, cuts: Sequence[int]) -> np.ndarray:
    """The voxels below the first cut, from each cut to just below the next, and from the last cut on."""
    return np.add.reduceat(voxels, np.searchsorted(HU, [HU[0], *cuts]))
