"""Bounding boxes, which keep the passes over a large volume to the part that matters."""

import numpy as np


def bounding_box(volume: np.ndarray) -> tuple[slice, slice, slice]:
    """The smallest box around the positive voxels of a bool or unsigned volume; empty if there are none."""
    plane = volume.max(axis=0, initial=0)
    profiles = volume.max(axis=(1, 2), initial=0), plane.max(axis=1, initial=0), plane.max(axis=0, initial=0)
    slices, rows, columns = (
        slice(int(used[0]), int(used[-1]) + 1) if (used := np.flatnonzero(profile)).size else slice(0, 0)
        for profile in profiles
    )
    return slices, rows, columns
