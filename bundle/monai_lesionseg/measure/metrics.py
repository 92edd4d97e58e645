"""How well a predicted region agrees with the true one."""

from dataclasses import dataclass

import numpy as np
from scipy import ndimage, spatial

from monai_lesionseg.measure.boxes import bounding_box


@dataclass(frozen=True)
class Agreement:
    """Voxel counts of one region in one case. Dice and IoU are None where the truth is empty, never 0 or 1.

    ``true`` is None for a region that the case has no label for.
    """

    true: int | None
    predicted: int
    shared: int
    asd: float | None = None

    @property
    def dice(self) -> float | None:
        return 2 * self.shared / (self.true + self.predicted) if self.true else None

    @property
    def iou(self) -> float | None:
        return self.shared / (self.true + self.predicted - self.shared) if self.true else None


def compare(truth: np.ndarray, prediction: np.ndarray, affine: np.ndarray) -> Agreement:
    """Compare two bool volumes. Distances are in the unit of ``affine``."""
    box = bounding_box(truth | prediction)
    true, predicted = truth[box], prediction[box]
    counts = [int(np.count_nonzero(part)) for part in (true, predicted, true & predicted)]
    asd = _average_surface_distance(true, predicted, affine, flat=len(truth) == 1) if all(counts[:2]) else None
    return Agreement(counts[0], counts[1], counts[2], asd)


def _average_surface_distance(a: np.ndarray, b: np.ndarray, affine: np.ndarray, *, flat: bool) -> float:
    """MONAI's symmetric ASD, but right on a sheared grid, and without a distance transform of the whole volume."""
    neighbours = ndimage.generate_binary_structure(2, 1)[None] if flat else ndimage.generate_binary_structure(3, 1)
    edges = [part & ~ndimage.binary_erosion(part, neighbours) for part in (a, b)]
    total = 0.0
    for source, target in (edges, edges[::-1]):
        tree = spatial.KDTree(np.argwhere(target) @ affine[:3, :3].T, balanced_tree=False)
        total += tree.query(np.argwhere(source & ~target) @ affine[:3, :3].T)[0].sum()
    return float(total / sum(np.count_nonzero(edge) for edge in edges))
