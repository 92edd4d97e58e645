"""How well a predicted region agrees with the true one."""

from dataclasses import dataclass

import numpy as np
from scipy import ndimage, spatial

from monai_lesionseg.measure.boxes import bounding_box

SURFACE_TOLERANCE = 2.0
"""Surface Dice counts the edge that lies within this many mm, or pixels, of the other edge."""


@dataclass(frozen=True)
class Agreement:
    """One region in one case. What needs a true region is None where the truth is empty, never 0 or 1.

    Attributes:
        true: its voxels, or None if the case has no label for it.
        shared: the voxels that are both true and predicted.
        total: the voxels of the image.
        asd: the average surface distance, over the edge voxels of both sides. None if either is empty.
        hd95: the larger of the two sides' 95th percentiles of that distance.
    """

    true: int | None
    predicted: int
    shared: int
    total: int
    asd: float | None = None
    hd95: float | None = None
    surface_dice: float | None = None

    @property
    def dice(self) -> float | None:
        return 2 * self.shared / (self.true + self.predicted) if self.true else None

    @property
    def iou(self) -> float | None:
        return self.shared / (self.true + self.predicted - self.shared) if self.true else None

    @property
    def recall(self) -> float | None:
        return self.shared / self.true if self.true else None

    @property
    def precision(self) -> float | None:
        """0 for a region that was missed, so that finding nothing is not precise."""
        return self.shared / max(1, self.predicted) if self.true else None

    @property
    def specificity(self) -> float | None:
        if not self.true or self.true == self.total:
            return None
        return 1 - (self.predicted - self.shared) / (self.total - self.true)


def dice(a: np.ndarray, b: np.ndarray) -> float:
    """The overlap of two bool arrays. Two empty ones agree fully."""
    both = np.count_nonzero(a) + np.count_nonzero(b)
    return float(2 * np.count_nonzero(a & b) / both) if both else 1.0


def compare(truth: np.ndarray, prediction: np.ndarray, affine: np.ndarray) -> Agreement:
    """Compare two bool volumes. Distances are in the unit of ``affine``."""
    box = bounding_box(truth | prediction)
    a, b = truth[box], prediction[box]
    true, predicted, shared = (int(np.count_nonzero(part)) for part in (a, b, a & b))
    if not (true and predicted):
        return Agreement(true, predicted, shared, truth.size, surface_dice=0.0 if true else None)
    sides = _surface_distances(a, b, affine, flat=len(truth) == 1)
    both, hd95 = np.concatenate(sides), max(float(np.percentile(side, 95)) for side in sides)
    near = float(np.mean(both <= SURFACE_TOLERANCE + 1e-4))  # A header's 2 mm may be a float's 2.0000001.
    return Agreement(true, predicted, shared, truth.size, float(both.mean()), hd95, near)


def _surface_distances(a: np.ndarray, b: np.ndarray, affine: np.ndarray, *, flat: bool) -> list[np.ndarray]:
    """From each edge to the other: MONAI's, but right on a sheared grid, and with no transform of the whole volume."""
    neighbours = ndimage.generate_binary_structure(2, 1)[None] if flat else ndimage.generate_binary_structure(3, 1)
    edges = [part & ~ndimage.binary_erosion(part, neighbours) for part in (a, b)]
    sides = []
    for source, target in (edges, edges[::-1]):
        tree = spatial.KDTree(np.argwhere(target) @ affine[:3, :3].T, balanced_tree=False)
        apart = tree.query(np.argwhere(source & ~target) @ affine[:3, :3].T)[0]
        sides.append(np.pad(apart, (0, int(np.count_nonzero(source)) - len(apart))))
    return sides
