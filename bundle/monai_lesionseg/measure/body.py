"""Where the patient lies in a stack of axial slices."""

import numpy as np
from scipy import ndimage

TISSUE_HU = -400
"""Above this is tissue; below it is air or aerated lung."""

_CELLS_ACROSS = 96
_SLICES_SAMPLED = 48


def body_box(voxels: np.ndarray) -> tuple[slice, slice]:
    """The rows and columns of ``(slices, rows, columns)`` HU that hold the body, without the table."""
    size = voxels.shape[1:]
    steps = [max(1, n // _CELLS_ACROSS) for n in size]
    tissue = voxels[:: max(1, len(voxels) // _SLICES_SAMPLED), :: steps[0], :: steps[1]] > TISSUE_HU
    # This opens each slice by a square of 3 x 3 cells, in a tenth of the time that `binary_opening` takes.
    tall = tissue[:, :-2] & tissue[:, 1:-1] & tissue[:, 2:]
    centres = np.zeros(tissue.shape[1:], bool)
    centres[1:-1, 1:-1] = (tall[..., :-2] & tall[..., 1:-1] & tall[..., 2:]).any(axis=0)
    solid = ndimage.binary_dilation(centres, np.ones((3, 3), bool))
    parts, count = ndimage.label(solid)
    if count == 0:
        return slice(0, size[0]), slice(0, size[1])
    areas = np.bincount(parts.ravel())[1:]
    # A tight field of view cuts the chest wall into pieces, so every large piece counts.
    cells = np.nonzero(np.isin(parts, 1 + np.flatnonzero(areas >= 0.1 * areas.max())))
    rows, columns = (
        slice(max(0, int(index.min() - 1) * step), min(n, int(index.max() + 2) * step))
        for index, step, n in zip(cells, steps, size, strict=True)
    )
    return rows, columns
