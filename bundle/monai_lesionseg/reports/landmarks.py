"""The places in a scan that a reviewer goes to first."""

from collections.abc import Sequence
from dataclasses import dataclass

import cc3d
import numpy as np

from monai_lesionseg.io.region_names import LOBE_INITIALS
from monai_lesionseg.reports.pages import millilitres
from monai_lesionseg.reports.stacks import Frame, Planes

LARGE_LESION_ML = 1.0

_LOBE_SHARE = 0.1  # A lesion is named after each lobe that holds this much of it.

_SEARCH_MM = 2
"""Lesions are sought on a grid this coarse, since the scan's own would take longer than the rest of the page."""


@dataclass(frozen=True)
class Landmark:
    """A named point, as the slice, row and column among those that a frame shows."""

    name: str
    point: tuple[int, int, int]


def label_areas(planes: Planes, label: int) -> list[int]:
    return [int(np.count_nonzero(plane == label)) for plane in planes]


def worst_slice(mask: Planes, label: int) -> int:
    """The slice with the most of a label, or, where there is none, with the most of any."""
    used = {z: count for z, plane in enumerate(mask) if (count := np.count_nonzero(plane))}
    return max(used, key=lambda z: (np.count_nonzero(mask[z] == label), used[z]), default=len(mask) // 2)


def point_within(plane: np.ndarray) -> tuple[int, int]:
    """A true pixel in the row that has the most of them, or the middle if there are none."""
    row = int(np.count_nonzero(plane, axis=1).argmax())
    columns = np.flatnonzero(plane[row])
    return (row, int(columns[len(columns) // 2])) if columns.size else (plane.shape[0] // 2, plane.shape[1] // 2)


def large_lesions(
    frame: Frame, masks: Planes, label: int, kind: str = "", lobes: Planes | None = None
) -> list[Landmark]:
    """A point in the widest slice of each large connected part of a label, from the largest part down.

    Each is named by its ``kind``, the ``lobes`` that it lies in, and its rough volume.
    """
    steps = np.maximum(1, np.rint(_SEARCH_MM / np.array(frame.spacing))).astype(int)

    def coarse(planes: Planes) -> np.ndarray:
        return np.array([plane[:: steps[1], :: steps[2]] for plane in planes[:: steps[0]]])

    parts = cc3d.connected_components(coarse(masks) == label, connectivity=26)
    lobe_of = np.zeros_like(parts) if lobes is None else coarse(lobes)
    statistics = cc3d.statistics(parts)
    volumes = statistics["voxel_counts"][1:] * np.prod(steps * frame.spacing) / 1000
    landmarks = []
    for index in sorted(np.flatnonzero(volumes >= LARGE_LESION_ML), key=lambda index: -volumes[index]):
        box = statistics["bounding_boxes"][index + 1]
        part = parts[box] == index + 1
        widest = int(np.count_nonzero(part, axis=(1, 2)).argmax())
        z, row, column = (np.add([widest, *point_within(part[widest])], [side.start for side in box]) * steps).tolist()
        own_lobes = lobe_of[box][part]
        place = "+".join(name for lobe, name in LOBE_INITIALS.items() if np.mean(own_lobes == lobe) >= _LOBE_SHARE)
        about = millilitres(float(f"{volumes[index]:.2g}")).removesuffix(".0")
        landmarks.append(Landmark(" ".join(filter(None, [kind, place, f"≈ {about} mL"])), (z, row, column)))
    return landmarks


def key_slices(frame: Frame, landmarks: Sequence[Landmark], count: int) -> list[int]:
    """Shown slices to print: those of the first landmarks that lie apart, then evenly spread ones."""
    shown = len(frame.slices)
    chosen: list[int] = []
    for z in [*(landmark.point[0] for landmark in landmarks), *(shown * n // 6 for n in (3, 2, 4, 1, 5))]:
        if all(abs(z - other) > shown / 10 for other in chosen):
            chosen.append(z)
    return sorted(chosen[:count])
