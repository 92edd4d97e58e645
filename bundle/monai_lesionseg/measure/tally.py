"""One pass over the lung voxels, which counts all that the figures of a chest CT are made of."""

from dataclasses import dataclass

import numpy as np

from monai_lesionseg.measure.boxes import bounding_box
from monai_lesionseg.measure.components import part_centres
from monai_lesionseg.measure.sides import INFECTION, in_right_lung

CONSOLIDATION_HU = -300
"""Infection at or above this is consolidation; below it, ground glass."""

HU = np.arange(-2048, 2048)
"""The value that each bin of ``Tally.by_hu`` stands for. The two end bins also take whatever lies beyond them."""


@dataclass(frozen=True, eq=False)
class Tally:
    """The lung voxels of a chest mask, counted in two ways.

    Attributes:
        by_slice: ``(side, slice, 6)``, with the left side first. The six are the voxels of lung, of infection and of
            consolidation, the summed HU of lung and of infection, and the lesions whose centre lies in the slice.
        by_hu: ``(half, lobe, side, infected, bin)``, voxels. The front half comes first, and lobe 0 is no lobe.
    """

    by_slice: np.ndarray
    by_hu: np.ndarray


def count_voxels(
    hu: np.ndarray, mask: np.ndarray, boundary: np.ndarray, lobe_map: np.ndarray | None, min_lesion_voxels: float
) -> Tally:
    by_slice, by_hu = np.zeros((2, len(mask), 6)), np.zeros((2, 6, 2, 2, len(HU)), np.int64)
    slices, rows, columns = bounding_box(mask)
    in_back = np.arange(rows.start, rows.stop)[:, None] >= (rows.start + rows.stop) // 2
    for z in range(slices.start, slices.stop):
        plane = np.ascontiguousarray(mask[z, rows, columns])
        # Each voxel's place on the first four axes of by_hu, as one number.
        part = in_right_lung(plane, boundary[z, rows], columns) * np.uint8(2) + (plane == INFECTION)
        part += in_back * np.uint8(24)
        if lobe_map is not None:
            part += 4 * lobe_map[z, rows, columns]
        lung = plane > 0
        part, values = part[lung], hu[z, rows, columns][lung].astype(np.int16, copy=False)
        index = part.astype(np.intp) * len(HU)
        index += values.clip(int(HU[0]), int(HU[-1])) - int(HU[0])
        np.add.at(by_hu.reshape(-1), index, 1)
        on_right, infected = part & 2 > 0, part & 1 > 0
        lesion = values[infected]
        right = _sums(values[on_right], lesion[on_right[infected]])
        by_slice[:, z, :5] = _sums(values, lesion) - right, right
    centres = part_centres(mask[slices, rows, columns], INFECTION, min_lesion_voxels)
    for z, row, column in np.rint(centres).astype(int) + np.array([slices.start, rows.start, columns.start]):
        by_slice[int(column < boundary[z, row]), z, 5] += 1
    return Tally(by_slice, by_hu)


def _sums(lung: np.ndarray, lesion: np.ndarray) -> np.ndarray:
    """The first five entries of ``by_slice``, from the HU of some lung and of the infection in it."""
    dense = np.count_nonzero(lesion >= CONSOLIDATION_HU)
    return np.array([lung.size, lesion.size, dense, lung.sum(dtype=np.int64), lesion.sum(dtype=np.int64)])


def lung_and_infection(counts: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The voxels of lung and of infection in each bin of ``HU``, for a part of ``by_hu`` with its last two axes."""
    healthy, infected = counts.reshape(-1, 2, len(HU)).sum(axis=0)
    return healthy + infected, infected
