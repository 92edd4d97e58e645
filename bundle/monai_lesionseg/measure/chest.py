"""The figures of a chest CT, from its HU and its mask in the axial view."""

from dataclasses import dataclass
from typing import Literal

import numpy as np

from monai_lesionseg.measure.density import Density, Histogram, density_of, histogram_of
from monai_lesionseg.measure.lobes import Lobe, measure_lobes
from monai_lesionseg.measure.severity import ZONE_SCORE_STEPS, score
from monai_lesionseg.measure.tally import HU, count_voxels, lung_and_infection

MIN_LESION_ML, MIN_LESION_PIXELS = 0.1, 10
"""Smaller parts count towards the volume but not as lesions: in a volume, and in a lone slice."""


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
    density: Density | None = None


@dataclass(frozen=True)
class Half:
    """The front or the back of both lungs, which meet halfway through their depth."""

    infection_ratio: float | None
    lung_ml: float | None
    infection_ml: float | None
    lung_mean_hu: float | None
    density: Density | None


@dataclass(frozen=True)
class Chest(Figures):
    """Both lungs.

    Attributes:
        severity_score: the zone severity score: over the thirds of each lung's height, out of 24.
        ct_severity_score: the CT severity score: over the five lobes, out of 25.
    """

    left: Side
    right: Side
    density: Density | None = None
    front: Half | None = None
    back: Half | None = None
    histogram: Histogram | None = None
    ct_severity_score: int | None = None
    lobes: dict[str, Lobe] | None = None
    lobes_source: Literal["estimated", "given"] | None = None
    no_lobes_reason: str | None = None


LOBE_FIELDS = ("ct_severity_score", "lobes", "lobes_source", "no_lobes_reason")
"""A report leaves out each of these that is None."""


def measure_chest(
    hu: np.ndarray,
    mask: np.ndarray,
    boundary: np.ndarray,
    voxel_ml: float | None,
    *,
    true_hu: bool = True,
    densities: bool = True,
    lobe_map: np.ndarray | None = None,
) -> Chest:
    """Measure a chest mask.

    Args:
        boundary: the dividing columns, which give infection its side.
        voxel_ml: None for a lone slice, which then has ratios by area, and neither volumes nor zones.
        true_hu: False if the HU are only estimates, which leaves out the figures that rest on them.
        densities: False leaves out just the densities and the histogram, which a few HU of error would spoil.
        lobe_map: the lobe of each voxel, without which there are no figures by lobe.
    """
    densities = densities and true_hu

    def ml(count: float) -> float | None:
        return None if voxel_ml is None else count * voxel_ml

    def by_density[T](value: T) -> T | None:
        return value if true_hu else None

    def density(counts: np.ndarray) -> Density | None:
        return density_of(lung_and_infection(counts)[0], voxel_ml) if densities else None

    def figures(tally: np.ndarray, severity: int | None) -> Figures:
        lung, infection, dense, lung_hu, infection_hu, lesions = tally.tolist()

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

    def side(by_slice: np.ndarray, counts: np.ndarray) -> Side:
        whole = by_slice.sum(axis=0)
        if voxel_ml is None:
            return Side(**vars(figures(whole, None)), upper=None, middle=None, lower=None, density=density(counts))
        thirds = _thirds(by_slice)
        scores = [score(_quotient(tally[1], tally[0]) or 0, ZONE_SCORE_STEPS) for tally in thirds]
        lower, middle, upper = map(figures, thirds, scores, strict=True)
        return Side(
            **vars(figures(whole, sum(scores))), upper=upper, middle=middle, lower=lower, density=density(counts)
        )

    def half(counts: np.ndarray) -> Half:
        voxels, infected = lung_and_infection(counts)
        lung, infection = int(voxels.sum()), int(infected.sum())
        mean_hu = _quotient(int(voxels @ HU), lung)
        return Half(_quotient(infection, lung), ml(lung), ml(infection), mean_hu, density(counts))

    min_lesion_voxels = MIN_LESION_PIXELS if voxel_ml is None else MIN_LESION_ML / voxel_ml
    tally = count_voxels(hu, mask, boundary, lobe_map, min_lesion_voxels)
    left, right = map(side, tally.by_slice, np.moveaxis(tally.by_hu, 2, 0), strict=True)
    front, back = (by_density(half(counts)) for counts in tally.by_hu)
    lobes = None if lobe_map is None else measure_lobes(tally, voxel_ml, densities=densities)
    severity = None if voxel_ml is None else (left.severity_score or 0) + (right.severity_score or 0)
    return Chest(
        **vars(figures(tally.by_slice.sum(axis=(0, 1)), severity)),
        left=left,
        right=right,
        density=density(tally.by_hu),
        front=front,
        back=back,
        histogram=histogram_of(*lung_and_infection(tally.by_hu)) if densities else None,
        ct_severity_score=sum(lobe.score for lobe in lobes.values()) if lobes else None,
        lobes=lobes,
    )


def _quotient(part: float, whole: float) -> float | None:
    return float(part / whole) if whole else None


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
