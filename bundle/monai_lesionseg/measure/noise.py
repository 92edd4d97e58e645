"""How noisy a CT is, on the scale that the network sees."""

import numpy as np
from scipy import ndimage

from monai_lesionseg.measure.body import body_box

_CELLS_ACROSS = 170  # An adult's cells are then about 2 mm wide.
_SLICES_SAMPLED = 7


def noise_hu(voxels: np.ndarray) -> float:
    """The standard deviation within soft tissue, after averaging over cells of about 2 mm. Without any, it is 0.

    Finer noise, such as that of a sharp kernel, mostly averages out on the working grid, and counts little here too.
    """
    rows, columns = body_box(voxels)
    sample = voxels[np.unique(np.linspace(0.2, 0.8, _SLICES_SAMPLED) * len(voxels)).astype(int), rows, columns]
    cell = max(1, round(sample.shape[2] / _CELLS_ACROSS))
    cells = ndimage.uniform_filter(sample.astype(np.float32), (1, cell, cell))[:, ::cell, ::cell]
    smooth = ndimage.uniform_filter(cells, (1, 7, 7))
    tissue = ndimage.minimum_filter(np.abs(smooth) < 200, (1, 5, 5))
    return 1.48 * float(np.median(np.abs(cells - smooth)[tissue])) if tissue.any() else 0.0
