"""Left and right lung. Arrays are in the axial view, whose columns run from the patient's right to their left."""

import numpy as np

from monai_lesionseg.measure.body import TISSUE_HU
from monai_lesionseg.measure.boxes import bounding_box

LEFT, RIGHT, INFECTION = 1, 2, 3
"""The values of a chest mask, as in COVID-19-CT-Seg."""

_REACH = 2  # Cells that the path may move sideways from one row to the next.
_PULL = 0.01  # The cost of each cell of distance from the midline, where a cell of aerated lung costs 1.


def dividing_columns(hu: np.ndarray, lung: np.ndarray) -> np.ndarray:
    """For each slice and row, the first column of the patient's left side.

    In each slice, the cheapest path from front to back divides the sides. Crossing lung costs, the more so the
    darker it is, and straying from the body's midline costs a little. So the path follows the mediastinum,
    goes around a lung that reaches across the midline, and takes the junction line where the lungs touch.
    """
    slices = bounding_box(lung)[0]
    if slices.start == slices.stop:
        return np.zeros(lung.shape[:2], np.int32)
    return _divide(hu, lung, *_midline(hu[slices], lung[slices]))


def projected_dividing_columns(lung: np.ndarray) -> np.ndarray:
    """The same for a radiograph. Its midline lies between the lungs, or in the picture's middle if it has one lung."""
    _, rows, columns = bounding_box(lung)
    if rows.start == rows.stop:
        return np.zeros(lung.shape[:2], np.int32)
    # Two lungs span more than a single one, which is far taller than wide.
    span = columns if columns.stop - columns.start > 0.75 * (rows.stop - rows.start) else slice(0, lung.shape[2])
    dark = np.broadcast_to(np.int16(-900), lung.shape)
    return _divide(dark, lung, (span.start + span.stop) / 2, span.stop - span.start)


def _divide(hu: np.ndarray, lung: np.ndarray, midline: float, width: float) -> np.ndarray:
    boundary = np.zeros(lung.shape[:2], np.int32)
    slices, rows, _ = bounding_box(lung)
    step = max(1, round(width / 200))
    band = np.arange(max(0, int(midline - 0.3 * width)), min(lung.shape[2], int(midline + 0.3 * width) + 1), step)
    cells = slices, slice(rows.start, rows.stop, step), slice(band[0], band[-1] + 1, step)
    cost = np.clip(hu[cells] * np.float32(-1 / 900), 0.15, 1) * (lung[cells] > 0)
    cost += (_PULL * np.abs(band - midline) / step).astype(np.float32)
    path = band[_cheapest_paths(cost)]
    boundary[slices, rows] = np.repeat(path, step, axis=1)[:, : rows.stop - rows.start]
    return boundary


def _midline(hu: np.ndarray, lung: np.ndarray) -> tuple[float, float]:
    """The middle column of the body and its width. Unlike the lungs' middle, it holds when one lung is gone."""
    sample = slice(None, None, max(1, len(hu) // 16)), slice(None, None, max(1, hu.shape[1] // 64))
    mass = np.cumsum(((hu[sample] > TISSUE_HU) | (lung[sample] > 0)).sum(axis=(0, 1)))
    low, middle, high = np.searchsorted(mass, mass[-1] * np.array([0.005, 0.5, 0.995]))
    profile = np.count_nonzero(lung[sample], axis=(0, 1))
    if profile[middle] > profile.max() / 2:  # The middle of the picture is that of one lung, not of the body.
        middle = _inner_edge(hu[sample], lung[sample] > 0, profile)
    return float(middle), float(high - low + 1)


def _inner_edge(hu: np.ndarray, lung: np.ndarray, profile: np.ndarray) -> int:
    """The column at which a single lung ends towards the mediastinum. That is its hollow side."""
    hollow = np.logical_or.accumulate(lung, axis=1) & np.logical_or.accumulate(lung[:, ::-1], axis=1)[:, ::-1] & ~lung
    hollow &= hu > TISSUE_HU  # A bulla or free air in the mask is no hilum.
    columns, peak = np.arange(len(profile)), profile.argmax()
    is_right = np.average(columns, weights=hollow.sum(axis=(0, 1)) + 1e-9) > np.average(columns, weights=profile)
    inward = columns[peak:] if is_right else columns[peak::-1]
    return int(inward[np.maximum(profile[inward], 0.1 * profile.max()).argmin()])


def _cheapest_paths(cost: np.ndarray) -> np.ndarray:
    """The column in each row of the cheapest path down each ``(rows, columns)`` slice, by dynamic programming."""
    count, rows, columns = cost.shape
    cheapest = cost.argmin(axis=2)
    if (cheapest == cheapest[:, :1]).all():  # Nothing is in the way, as in most radiographs.
        return cheapest
    total = np.pad(cost.swapaxes(0, 1), ((0, 0), (0, 0), (_REACH, _REACH)), constant_values=np.inf)
    for row in range(1, rows):
        above = [total[row - 1, :, shift : shift + columns] for shift in range(2 * _REACH + 1)]
        total[row, :, _REACH:-_REACH] += np.minimum.reduce(above)
    path = np.empty((count, rows), np.intp)
    path[:, -1] = total[-1].argmin(axis=1)
    for row in range(rows - 2, -1, -1):
        options = path[:, row + 1, None] + np.arange(-_REACH, _REACH + 1)
        path[:, row] = path[:, row + 1] - _REACH + np.take_along_axis(total[row], options, axis=1).argmin(axis=1)
    return path - _REACH


def right_side(boundary: np.ndarray, columns: slice) -> np.ndarray:
    """Which pixels lie on the patient's right, given the dividing columns of one slice or of several."""
    return np.arange(columns.start, columns.stop, columns.step, dtype=np.int16) < boundary[..., None].astype(np.int16)


def in_right_lung(mask: np.ndarray, boundary: np.ndarray, columns: slice) -> np.ndarray:
    """Which pixels in these columns of a chest mask belong to the right lung, its infection included."""
    return (mask == RIGHT) | ((mask == INFECTION) & right_side(boundary, columns))


def code_sides(labels: np.ndarray, boundary: np.ndarray) -> np.ndarray:
    """Recode 1 (lung) and 2 (infection) as a chest mask, in place."""
    slices, rows, columns = bounding_box(labels)
    for plane, dividers in zip(labels[slices, rows, columns], boundary[slices, rows], strict=True):
        plane += (plane == 2) | ((plane == 1) & right_side(dividers, columns))
    return labels


def share_on_right(part: np.ndarray, boundary: np.ndarray) -> float | None:
    """How much of a bool volume lies on the patient's right, or None if it is empty."""
    columns = slice(0, part.shape[2])
    right = sum(np.count_nonzero(p & right_side(b, columns)) for p, b in zip(part, boundary, strict=True))
    return right / total if (total := np.count_nonzero(part)) else None
