"""What changed between two chest CTs of one patient."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np

from monai_lesionseg.measure.alignment import Deformation, Lungs, nearest
from monai_lesionseg.measure.boxes import bounding_box
from monai_lesionseg.measure.lobes import LOBES
from monai_lesionseg.measure.sides import INFECTION

NEW, PERSISTING, RESOLVED = 1, 2, 3
"""The values of a change map."""

RIM_MM = 2.0
"""An edge of a lesion that moved by no more than this has not changed."""

BREATH_LIMIT = 0.1
"""Lung volumes that differ by this share or more make the ratios and densities hard to compare."""

_KINDS = np.array([0, NEW, RESOLVED, PERSISTING], np.uint8)  # Infected in neither, the second, the first, both.
_SEARCH_MM = np.concatenate([mm * np.eye(3) for mm in (2, -2, 5, -5)])


@dataclass(frozen=True)
class Volumes:
    """Millilitres of the first scan's lung. Persisting and resolved sum to its infection."""

    new_ml: float
    persisting_ml: float
    resolved_ml: float


def map_change(before: Lungs, after: Lungs, deformation: Deformation) -> np.ndarray:
    """The change map, on the grid of the first scan and within its lung."""
    change, second = np.zeros(before.mask.shape, np.uint8), np.ascontiguousarray(after.mask)
    slices, rows, columns = bounding_box(before.mask)
    for z in range(slices.start, slices.stop):
        plane = before.mask[z, rows, columns]
        lung = plane > 0
        positions = np.stack([axis[lung] for axis in deformation.positions(z, rows, columns)])
        was_infected = plane[lung] == INFECTION
        is_infected = _nearest_lung(second, positions, after.spacing) == INFECTION
        change[z, rows, columns][lung] = _KINDS[2 * was_infected + is_infected]
    drop_rims(change[bounding_box(change)], before.spacing)
    return change


def drop_rims(change: np.ndarray, spacing: np.ndarray) -> None:
    """Take back, in place, the change that lies only as a thin rim on persisting infection.

    Neither two segmentations nor their alignment agree to ``RIM_MM``. Change that reaches further counts in full.
    """
    reach = (RIM_MM / spacing).astype(int)
    changed = (change == NEW) | (change == RESOLVED)
    beyond = changed & ~_widened(change == PERSISTING, reach)
    rim = changed & ~_widened(beyond, reach)
    change[rim] = np.where(change[rim] == RESOLVED, PERSISTING, 0)


def _widened(part: np.ndarray, reach: np.ndarray) -> np.ndarray:
    """Dilate a bool volume in place by so many voxels along each axis. SciPy takes seconds for the same."""
    for axis, count in enumerate(reach):
        view = np.moveaxis(part, axis, 0)
        for _ in range(count):
            view[1:] |= view[:-1]
            view[:-1] |= view[1:]
    return part


def _nearest_lung(mask: np.ndarray, positions: np.ndarray, spacing: np.ndarray) -> np.ndarray:
    """The mask's values at ``(3, N)`` positions. One that just misses the lung takes the value of the lung beside it.

    Two outlines never match exactly, and a lesion against the chest wall would otherwise get a resolved rim.
    """
    values = nearest(mask, positions)
    missed = np.flatnonzero(values == 0)
    around = nearest(mask, positions[:, missed, None] + (_SEARCH_MM / spacing).T[:, None])
    values[missed] = around[np.arange(len(missed)), (around > 0).argmax(axis=1)]
    return values


def volumes_of(change: np.ndarray, voxel_ml: float) -> Volumes:
    """The volumes of a change map, or of any selection of its voxels."""
    return Volumes(*(np.count_nonzero(change == value) * voxel_ml for value in (NEW, PERSISTING, RESOLVED)))


def volumes_by_lobe(change: np.ndarray, lobe_map: np.ndarray, voxel_ml: float) -> dict[str, Volumes]:
    changed = change > 0
    values, lobes = change[changed], lobe_map[changed]
    return {name: volumes_of(values[lobes == number], voxel_ml) for number, name in enumerate(LOBES, start=1)}


def difference(before: Mapping[str, Any], after: Mapping[str, Any]) -> dict[str, Any]:
    """After less before, for each figure that both have, in the same nesting. It is None where either is.

    >>> difference({"left": {"lung_ml": 2000}, "mass_g": None, "a": 1}, {"left": {"lung_ml": 1800}, "mass_g": 900})
    {'left': {'lung_ml': -200}, 'mass_g': None}
    """

    def subtract(first: Any, second: Any) -> Any:
        if first is None or second is None:
            return None
        return difference(first, second) if isinstance(first, Mapping) else second - first

    return {key: subtract(value, after[key]) for key, value in before.items() if key in after}


def describe_breath(volume_change: float | None) -> str:
    """What the change in lung volume, as a share of the first, means for the comparison."""
    if volume_change is None:
        return "The depth of breath cannot be compared, because a scan does not show the whole lungs."
    if abs(volume_change) < BREATH_LIMIT:
        return f"The depth of breath is similar: the lung volumes differ by {abs(volume_change):.1%}."
    size, breath, effect = ("larger", "deeper", "lowers") if volume_change > 0 else ("smaller", "shallower", "raises")
    return (
        f"The lungs are {abs(volume_change):.0%} {size} in the second scan, from a {breath} breath or from the course "
        f"of the disease. A {breath} breath alone {effect} the infection ratio and the densities."
    )
