"""A simulated follow-up: the same chest in another pose and breath, so that the right change is known."""

import numpy as np
from scipy import ndimage
from scipy.spatial.transform import Rotation

from monai_lesionseg.measure.alignment import Deformation
from monai_lesionseg.measure.boxes import bounding_box
from monai_lesionseg.measure.sides import INFECTION


def follow_up(
    hu: np.ndarray, mask: np.ndarray, spacing: np.ndarray, *, breath: float, seed: int = 0
) -> tuple[np.ndarray, np.ndarray]:
    """The HU and chest mask of a second scan, with the same spacing and 2 cm more at the top and the bottom.

    The patient is turned by 7 degrees and moved by 12 mm, each in a random direction, and is deformed smoothly by a
    further 4 mm on average. The lungs keep their mass, so their density follows their volume.

    Args:
        breath: roughly the share by which the lungs grow, most of all towards the diaphragm. It may be negative.
    """
    random = np.random.default_rng(seed)
    low, high = np.array([(side.start, side.stop) for side in bounding_box(mask)]).T * spacing
    axis, direction = (vector / np.linalg.norm(vector) for vector in random.standard_normal((2, 3)))
    turn, centre = Rotation.from_rotvec(7 * axis, degrees=True).as_matrix(), (low + high) / 2

    # Where the second scan's voxels come from is smooth, so it is worked out on a coarse lattice, in mm.
    extra = round(20 / spacing[0])
    shape, cells = (len(hu) + 2 * extra, *hu.shape[1:]), (32, 32, 32)
    steps = (np.array(shape) - 1) * spacing / (np.array(cells) - 1)
    places = np.moveaxis(np.indices(cells), 0, -1) * steps - (extra * spacing[0], 0, 0)
    places = (places - centre) @ turn.T + centre + 12 * direction
    wobble = ndimage.gaussian_filter(random.standard_normal((*cells, 3)), (*(35 / steps), 0), mode="wrap")
    places += 4 * wobble / np.linalg.norm(wobble, axis=-1).mean()
    descent = ((high[0] - places[..., 0]) / (high[0] - low[0])).clip(0, 1.2)
    places[..., 0] += 0.65 * breath * (high[0] - low[0]) * descent**1.7
    places[..., 1] += 0.25 * breath * (high[1] - places[..., 1])
    places[..., 2] += 0.1 * breath * (centre[2] - places[..., 2])

    deformation = Deformation(np.moveaxis(places / spacing, -1, 1).astype(np.float32), shape)
    second_hu, second_mask = np.empty(shape, np.int16), np.empty(shape, np.uint8)
    for z in range(shape[0]):
        indices = deformation.positions(z)
        second_hu[z] = ndimage.map_coordinates(hu, indices, order=1, mode="nearest")
        second_mask[z] = ndimage.map_coordinates(mask, indices, order=0, mode="grid-constant")
    aerated = (second_mask > 0) & (second_hu < -200)
    second_hu[aerated] = (second_hu[aerated] + 1000) * (np.count_nonzero(mask) / np.count_nonzero(second_mask)) - 1000
    return second_hu, second_mask


def healed(hu: np.ndarray, mask: np.ndarray, lesions: np.ndarray, side: int) -> tuple[np.ndarray, np.ndarray]:
    """The HU and chest mask after ``lesions``, a bool volume within one ``side``, have become plain healthy lung."""
    healthy = np.median(hu[(mask > 0) & (mask != INFECTION)])
    with_rim = ndimage.binary_dilation(lesions, np.ones((1, 3, 3), bool), iterations=3, mask=mask > 0)
    return np.where(with_rim, np.int16(healthy), hu), np.where(lesions, np.uint8(side), mask)
