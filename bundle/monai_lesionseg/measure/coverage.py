"""Whether a scan shows the whole of the lungs."""

import numpy as np

_END_SHARE = 0.05  # Of the largest cross-section. Less is the tip of an apex or a recess.
_EDGE_SHARE = 0.002  # Of the lungs' area, summed over the slices.


def slice_areas(mask: np.ndarray) -> np.ndarray:
    """How many pixels of each slice are not zero."""
    return np.array([np.count_nonzero(plane) for plane in mask])


def cut_ends(hu: np.ndarray, mask: np.ndarray) -> list[str]:
    """Where the lungs run out of the scan: any of ``"top"``, ``"bottom"`` and ``"side"``."""
    areas = slice_areas(mask)
    ends = {"top": areas[-1], "bottom": areas[0]} if len(mask) > 1 else {}
    cut = [name for name, area in ends.items() if area > _END_SHARE * areas.max()]
    rows, columns = np.nonzero(_rim(hu[areas.argmax()]))
    at_rim = np.count_nonzero(mask[:, rows, columns])
    return [*cut, "side"] if at_rim > _EDGE_SHARE * areas.sum() * 256 / max(mask.shape[1:]) / 4 else cut


def _rim(plane: np.ndarray) -> np.ndarray:
    """The outermost pixels of the field of view: a circle if the corners are padding, else the frame."""
    rows, columns = plane.shape
    radius = np.hypot(*np.meshgrid(np.linspace(-1, 1, columns), np.linspace(-1, 1, rows)))
    corners = plane[radius > 1.02]
    if corners.size and corners.min() == corners.max() and (plane[(radius > 0.9) & (radius < 0.97)] > -400).any():
        return np.abs(radius - 0.98) < 1 / max(rows, columns)
    rim = np.ones(plane.shape, bool)
    rim[1:-1, 1:-1] = False
    return rim
