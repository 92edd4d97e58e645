"""Disease and ways of scanning, put into a healthy chest CT, each with its right mask.

The tests use these on a generated phantom, and scripts/check_ct.py on a real scan. They work on whole volumes and share
no code with the painting that training uses.
"""

from collections.abc import Callable
from dataclasses import dataclass, replace

import numpy as np
from scipy import ndimage


@dataclass(frozen=True)
class Chest:
    """HU and the right masks in the axial view, with the spacing of slices, rows and columns."""

    hu: np.ndarray
    lung: np.ndarray
    infection: np.ndarray
    spacing: np.ndarray

    def pattern(self, mm: float, seed: int = 0) -> np.ndarray:
        white = np.random.default_rng(seed).standard_normal(self.hu.shape, np.float32)
        smooth = ndimage.gaussian_filter(white, mm / self.spacing)
        return smooth / smooth.std()

    def places(self) -> list[np.ndarray]:
        """Each voxel's distance from the lungs' centre in mm: up, to the back, and to the left."""
        centre = ndimage.center_of_mass(self.lung)
        return [(axis - c) * mm for axis, c, mm in zip(np.indices(self.hu.shape), centre, self.spacing, strict=True)]

    def share(self, score: np.ndarray, share: float) -> np.ndarray:
        """The share of the lung with the highest score."""
        return self.lung & (score >= np.quantile(score[self.lung], 1 - share))

    def filled(self, region: np.ndarray, hu: np.ndarray) -> np.ndarray:
        """The HU with a region and its blurred edge replaced."""
        with_edge = region | (ndimage.binary_dilation(region, np.ones((1, 3, 3))) & ~self.lung)
        return self.hu + ndimage.gaussian_filter(np.float32(with_edge), (0, 0.5, 0.5)) * (hu - self.hu)


def emphysema(chest: Chest) -> Chest:
    holes = chest.share(chest.pattern(6) + chest.places()[0] / 150, 0.5) & (chest.hu < -500)
    return replace(chest, hu=np.where(holes, -965 + 12 * chest.pattern(1), chest.hu))


def diffuse_ground_glass(chest: Chest) -> Chest:
    hazy = np.maximum(chest.hu, 0.65 * chest.hu + 25 * chest.pattern(8))
    return replace(chest, hu=chest.filled(chest.lung, hazy), infection=chest.lung)


def _solid(chest: Chest, region: np.ndarray) -> Chest:
    airways = (chest.pattern(1.5, seed=1) > 2.2) & ndimage.binary_erosion(region, np.ones((1, 5, 5)))
    return replace(chest, hu=chest.filled(region & ~airways, 40 + 12 * chest.pattern(1)), infection=region)


def solid_bases(chest: Chest) -> Chest:
    up, back, _ = chest.places()
    return _solid(chest, chest.share(back - 0.3 * up + 8 * chest.pattern(12), 0.2))


def solid_upper_lobe(chest: Chest) -> Chest:
    up, back, left = chest.places()
    return _solid(chest, chest.share(np.where(left < 0, up - 0.6 * back, -np.inf).clip(min=-1e4), 0.15))


def effusion(chest: Chest) -> Chest:
    _, back, left = chest.places()
    fluid = chest.share(back + (np.abs(left) - np.abs(left[chest.lung]).mean()) ** 2 / 120, 0.15)
    return replace(chest, hu=chest.filled(fluid, 5 + 12 * chest.pattern(1)), lung=chest.lung & ~fluid)


def pneumothorax(chest: Chest) -> Chest:
    _, back, left = chest.places()
    air = chest.share(np.where(left < 0, -back - 0.4 * left, -1e4), 0.15)
    pleura = ndimage.binary_dilation(air, np.ones((1, 3, 3))) & chest.lung & ~air
    hu = np.where(air, -1000 + 12 * chest.pattern(1), np.where(pleura, np.maximum(chest.hu, -650), chest.hu))
    return replace(chest, hu=hu, lung=chest.lung & ~air)


def small_field_of_view(chest: Chest) -> Chest:
    _, back, left = chest.places()
    inside = np.hypot(back, left - 10) < 100
    return _cropped(replace(chest, hu=np.where(inside, chest.hu, -2048), lung=chest.lung & inside), inside)


def right_lung_alone(chest: Chest) -> Chest:
    return _cropped(chest, chest.places()[2] < 0)


def _cropped(chest: Chest, inside: np.ndarray) -> Chest:
    (box,) = ndimage.find_objects(np.uint8(inside))
    return Chest(chest.hu[box], chest.lung[box], chest.infection[box], chest.spacing)


def noisy(chest: Chest, hu: float, grain_mm: float = 0.6) -> Chest:
    return replace(chest, hu=chest.hu + hu * chest.pattern(grain_mm, seed=2))


KINDS: list[Callable[[Chest], Chest]] = [
    emphysema,
    diffuse_ground_glass,
    solid_bases,
    solid_upper_lobe,
    effusion,
    pneumothorax,
    small_field_of_view,
    right_lung_alone,
]
