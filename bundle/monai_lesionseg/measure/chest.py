"""The figures of a chest CT, from its HU and its mask in the axial view."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from monai_lesionseg.measure.boxes import bounding_box
from monai_lesionseg.measure.components import part_centres
from monai_lesionseg.measure.sides import INFECTION, LEFT, RIGHT, right_side

CONSOLIDATION_HU = -300
"""Infection at or above this is consolidation; below it, ground glass."""

MIN_LESION_ML, MIN_LESION_PIXELS = 0.1, 10
"""Smaller parts count towards the volume but not as lesions: in a volume, and in a lone slice."""

ZONE_SCORE_STEPS = (0.005, 0.25, 0.5, 0.75)
"""A zone scores a point for each of these ratios that it reaches."""


@dataclass(frozen=True)
class Figures:
    """The figures of a part of the lungs. Whatever the input cannot tell is None."""

    infection_ratio: float | None
    lung_ml: float | None
    infection_ml: float | None
    ground_glass_ratio: float | None
    consolidation_ratio: float | None
    ground_glass_ml: float | None
    consolidation_ml: float | None
    lung_mean_hu: float | None
    infection_mean_hu: float | None
    lesion_count: int
    severity_score: int | None


@dataclass(frozen=True)
class Side(Figures):
    """One lung, and its thirds by height."""

    upper: Figures | None
    middle: Figures | None
    lower: Figures | None


@dataclass(frozen=True)
class Chest(Figures):
    """Both lungs."""

    left: Side
    right: Side


def score(ratio: float, steps: Sequence[float]) -> int:
    return sum(ratio >= step for step in steps)


def measure_chest(
    hu: np.ndarray, mask: np.ndarray, boundary: np.ndarray, voxel_ml: float | None, *, true_hu: bool = True
) -> Chest:
    """Measure a chest mask.

    Args:
        boundary: the dividing columns, which give infection its side.
        voxel_ml: None for a lone slice, which then has ratios by area, and neither volumes nor zones.
        true_hu: False if the HU are only estimates, which leaves out the figures that rest on them.
    """

    def figures(tally: np.ndarray, severity: int | None) -> Figures:
        lung, infection, dense, lung_hu, infection_hu, lesions = tally.tolist()

        def ml(count: float) -> float | None:
            return None if voxel_ml is None else count * voxel_ml

        def by_density(value: float | None) -> float | None:
            return value if true_hu else None

        return Figures(
            infection_ratio=_quotient(infection, lung),
            lung_ml=ml(lung),
            infection_ml=ml(infection),
            ground_glass_ratio=by_density(_quotient(infection - dense, lung)),
            consolidation_ratio=by_density(_quotient(dense, lung)),
            ground_glass_ml=by_density(ml(infection - dense)),
            consolidation_ml=by_density(ml(dense)),
            lung_mean_hu=by_density(_quotient(lung_hu, lung)),
            infection_mean_hu=by_density(_quotient(infection_hu, infection)),
            lesion_count=round(lesions),
            severity_score=severity,
        )

    def side(by_slice: np.ndarray) -> Side:
        whole = by_slice.sum(axis=0)
        if voxel_ml is None:
            return Side(**vars(figures(whole, None)), upper=None, middle=None, lower=None)
        thirds = _thirds(by_slice)
        scores = [score(_quotient(tally[1], tally[0]) or 0, ZONE_SCORE_STEPS) for tally in thirds]
        lower, middle, upper = map(figures, thirds, scores, strict=False)
        return Side(**vars(figures(whole, sum(scores))), upper=upper, middle=middle, lower=lower)

    tallies = _tally(hu, mask, boundary, MIN_LESION_PIXELS if voxel_ml is None else MIN_LESION_ML / voxel_ml)
    left, right = map(side, tallies)
    severity = None if voxel_ml is None else (left.severity_score or 0) + (right.severity_score or 0)
    return Chest(**vars(figures(tallies.sum(axis=(0, 1)), severity)), left=left, right=right)


def _quotient(part: float, whole: float) -> float | None:
    return float(part / whole) if whole else None


def _tally(hu: np.ndarray, mask: np.ndarray, boundary: np.ndarray, min_lesion_voxels: float) -> np.ndarray:
    """``(side, slice, 6)``: voxels of lung, infection and consolidation, the first two's summed HU, and lesions."""
    tallies = np.zeros((2, len(mask), 6))
    slices, rows, columns = bounding_box(mask)
    for z in range(slices.start, slices.stop):
        plane, values = mask[z, rows, columns], hu[z, rows, columns]
        infected, right = plane == INFECTION, right_side(boundary[z, rows], columns)
        for side, (label, infection) in enumerate([(LEFT, infected & ~right), (RIGHT, infected & right)]):
            aerated, lesion = values[plane == label], values[infection]
            lesion_hu = lesion.sum(dtype=np.int64)
            dense = np.count_nonzero(lesion >= CONSOLIDATION_HU)
            lung_hu = aerated.sum(dtype=np.int64) + lesion_hu
            tallies[side, z, :5] = aerated.size + lesion.size, lesion.size, dense, lung_hu, lesion_hu
    centres = part_centres(mask[slices, rows, columns] == INFECTION, min_lesion_voxels)
    for z, row, column in np.rint(centres).astype(int) + np.array([slices.start, rows.start, columns.start]):
        tallies[int(column < boundary[z, row]), z, 5] += 1
    return tallies


def _thirds(by_slice: np.ndarray) -> np.ndarray:
    """Sum a side's tallies over the lower, middle and upper third of its height, sharing a slice that straddles two."""
    used = np.flatnonzero(by_slice[:, 0])
    if not used.size:
        return np.zeros((3, by_slice.shape[1]))
    edges, starts = np.linspace(used[0], used[-1] + 1, 4)[:, None], np.arange(len(by_slice))
    shares = (np.minimum(edges[1:], starts + 1) - np.maximum(edges[:-1], starts)).clip(min=0)
    thirds = shares @ by_slice
    thirds[:, 5] = np.bincount(shares.argmax(axis=0), by_slice[:, 5], minlength=3)  # A lesion is not shared.
    return thirds
