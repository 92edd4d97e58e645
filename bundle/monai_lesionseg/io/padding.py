"""Voxels that a program filled with one value: beyond the scanner's field of view, or everywhere but in the lungs."""

import numpy as np
from scipy import ndimage

from monai_lesionseg.io.appearance import row_spans, sample_of

_AIR_HU, _SOFT_TISSUE_HU = -1000, 30
_CORNER = 3  # Real tissue is noisy, so a square of this side with a single value is no tissue.
_WALL_MM = 25


def fill_value(voxels: np.ndarray) -> float | None:
    """The value that fills the corners of the slices, if one does."""
    ends = slice(_CORNER), slice(-_CORNER, None)
    corners = np.array([voxels[:, rows, columns].reshape(len(voxels), -1) for rows in ends for columns in ends])
    values, counts = np.unique(corners[..., 0][np.ptp(corners, axis=2) == 0], return_counts=True)
    # Resampling leaves zeros in some corners of some slices. Another value could be bone that a window cut off.
    if 0 in values and counts[values == 0] >= 0.1 * len(voxels):
        return 0
    return float(values[counts.argmax()]) if counts.max(initial=0) >= 2 * len(voxels) else None


def is_masked_to_lungs(hu: np.ndarray, fill: float) -> bool:
    """Whether all that is not the fill value is lung, without the fat and muscle that a body has around it."""
    sample = sample_of(hu, 96)
    is_kept = ~ndimage.binary_opening(sample == fill, np.ones((1, 2, 2)))
    kept = sample[is_kept]
    if not 0.02 < kept.size / sample.size < 0.7 or kept.max() < -300:
        return False
    # A field of view is the same in every slice, and has no gap in the middle.
    areas = is_kept.sum(axis=(1, 2))
    if np.ptp(areas) < 0.1 * areas.max() and kept.size > 0.9 * row_spans(is_kept).sum():
        return False
    # A body's outermost layer is tissue or the air around it. That of a lung is mostly aerated, even if it is ill.
    inner = ndimage.binary_erosion(is_kept, np.ones((1, 3, 3)))
    rim = sample[inner & ~ndimage.binary_erosion(inner, np.ones((1, 3, 3)))]
    return bool(rim.size and _aerated_share(kept) > 0.4 and _aerated_share(rim) > 0.4 and (kept > -200).mean() < 0.45)


def padding_as_air(hu: np.ndarray, fill: float) -> np.ndarray:
    """Make air of the padding. The field of view has no dents, so that is the fill at either end of each row."""
    result = hu.copy()
    for plane in result:
        plane[~row_spans(plane != fill)] = _AIR_HU
    return result


def with_chest_wall(hu: np.ndarray, fill: float, spacing: np.ndarray) -> np.ndarray:
    """Put soft tissue around and between lungs that were cut out, as the network expects to find it."""
    is_lung = np.array([ndimage.binary_fill_holes(plane != fill) for plane in hu])
    body = ndimage.distance_transform_edt(~row_spans(is_lung.any(axis=0)), spacing[1:]) < _WALL_MM
    return np.where(is_lung, hu, np.where(body, _SOFT_TISSUE_HU, _AIR_HU).astype(hu.dtype))


def _aerated_share(hu: np.ndarray) -> float:
    return float(((hu > -975) & (hu < -300)).mean())
