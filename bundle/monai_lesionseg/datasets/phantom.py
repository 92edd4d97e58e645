"""A generated chest CT whose mask is known."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from scipy import ndimage

from monai_lesionseg.io.grid import LPS_TO_RAS, Grid
from monai_lesionseg.measure.sides import INFECTION, LEFT, RIGHT

type Point = Sequence[float]

EXTENT_MM = (280, 350, 350)
LESIONS = (
    ((-15, 48, -78), (45, 34, 36), -480),
    ((-35, 52, 72), (34, 26, 30), -150),
    ((35, -5, 92), (26, 28, 20), -540),
)
"""Centre, radii and HU. All coordinates are mm from the middle: up, to the back, and to the patient's left."""


@dataclass(frozen=True, eq=False)
class Phantom:
    """HU and chest mask in the axial view of ``grid``."""

    hu: np.ndarray
    mask: np.ndarray
    grid: Grid

    @property
    def ratio(self) -> float:
        return np.count_nonzero(self.mask == INFECTION) / np.count_nonzero(self.mask)


def chest_phantom(
    shape: Sequence[int] = (56, 256, 256), lesions: Sequence[tuple[Point, Point, float]] = LESIONS, seed: int = 0
) -> Phantom:
    """A chest of ellipsoids, with a heart, a spine, airways, vessels, a stomach bubble and noise.

    Args:
        shape: slices, rows and columns, which always span ``EXTENT_MM``.
    """
    spacing = np.divide(EXTENT_MM, shape)
    axes = np.ix_(
        *(((np.arange(n) - (n - 1) / 2) * step).astype(np.float32) for n, step in zip(shape, spacing, strict=True))
    )
    random = np.random.default_rng(seed)

    def ellipsoid(centre: Point, radii: Point, bulge: np.ndarray | float = 0) -> np.ndarray:
        reach = sum(((axis - c) / r) ** 2 for axis, c, r in zip(axes, centre, radii, strict=True))
        return np.asarray(reach < 1 + bulge)

    def texture(mm: float) -> np.ndarray:
        noise = ndimage.gaussian_filter(random.standard_normal(shape, np.float32), mm / spacing)
        return noise / noise.std()

    hu = np.full(shape, -1000, np.float32)
    hu[ellipsoid((0, 0, 0), (np.inf, 118, 162))] = -90
    hu[ellipsoid((0, 0, 0), (np.inf, 106, 149))] = 40
    hu[ellipsoid((0, 62, 0), (np.inf, 17, 19))] = 350

    not_lung = ellipsoid((-45, -32, 18), (62, 48, 58)) | ellipsoid((0, 0, 0), (np.inf, 95, 24))
    mask = np.zeros(shape, np.uint8)
    for label, side in ((LEFT, 1), (RIGHT, -1)):
        lung = ellipsoid((-20, 4, 66 * side), (145, 88, 66)) & ~ellipsoid((-150, -10, 55 * side), (85, 120, 110))
        mask[lung & ~not_lung & (axes[0] > -105)] = label
    hu[mask > 0] = (-850 + 12 * texture(4))[mask > 0]
    for centre, radii, density in lesions:
        lesion = ellipsoid(centre, radii, 0.25 * texture(5)) & (mask > 0)
        mask[lesion] = INFECTION
        hu[lesion] = (density + 60 * texture(2.5))[lesion]
    hu[(texture(1.5) > 1.7) & (mask == INFECTION)] = -750  # Open airways.
    hu[(texture(2) > 2.3) & (mask > 0)] = -100  # Vessels.
    hu[ellipsoid((110, -2, 0), (95, 9, 9))] = -1000  # The trachea.
    hu[ellipsoid((-125, -35, 50), (14, 14, 24))] = -1000  # Gas in the stomach.

    hu = ndimage.gaussian_filter(hu, (0, *(0.9 / spacing[1:]))) + 14 * random.standard_normal(shape, np.float32)
    grid = Grid(tuple(shape[::-1]), LPS_TO_RAS @ np.diag([*spacing[::-1], 1]))
    return Phantom(np.rint(hu).astype(np.int16), mask, grid)
