"""A scan and its mask as the pages show them: in the viewer, on paper and as a thumbnail."""

from collections.abc import Iterable, Sequence
from dataclasses import asdict, dataclass
from functools import cached_property
from typing import Any, Self

import numpy as np

from monai_lesionseg.io.appearance import value_range
from monai_lesionseg.io.image import Image
from monai_lesionseg.measure.sides import LEFT, RIGHT
from monai_lesionseg.reports.landmarks import Landmark, label_areas, point_within, worst_slice
from monai_lesionseg.reports.regions import Region, palette_of
from monai_lesionseg.reports.stacks import Frame, Planes, pack_stack
from monai_lesionseg.reports.views import SIDE, View, encode

THUMBNAIL = "thumbnail.jpg"
"""The file in a case's folder that the index shows beside its name."""

_THUMBNAIL_SIDE = 96


@dataclass(frozen=True, eq=False)
class Display:
    """The framed part of a scan and of its mask.

    Attributes:
        planes, masks: the scan's values and the mask's labels in each shown slice.
        label: the label that the reviewer is after, such as infection.
        worst: the shown slice with the most of that label.
    """

    frame: Frame
    planes: Planes
    masks: Planes
    window: Sequence[float]
    regions: Sequence[Region]
    label: int
    worst: int
    start_name: str = "Worst slice"

    @classmethod
    def of(cls, scan: Image, mask: np.ndarray, window: Sequence[float] | None, regions: Sequence[Region]) -> Self:
        """Frame a scan for its last region. A CT is cropped to its lungs, unless one may have been missed."""
        label, lungs = regions[-1].codes[0], any(region.kind == "lung" for region in regions)
        sample = mask[:: max(1, len(mask) // 32), ::4, ::4]
        smaller, larger = sorted(np.count_nonzero(sample == side) for side in (LEFT, RIGHT))
        crop = lungs and scan.grid.unit is not None and smaller > larger / 4
        worst = worst_slice(mask, label)
        frame = Frame.around(mask, scan.grid.spacing.tolist(), through=worst, crop=bool(crop))
        window = window or value_range(scan.voxels)
        planes, masks = frame.planes(scan.voxels), frame.planes(mask)
        return cls(frame, planes, masks, window, regions, label, frame.slices.index(worst))

    @cached_property
    def start(self) -> Landmark:
        """Where the viewer opens."""
        plane = self.masks[self.worst]
        found = plane == self.label
        name = self.start_name if found.any() else "Widest slice"
        return Landmark(name, (self.worst, *point_within(found if found.any() else plane > 0)))

    def stack(self, codes: Iterable[np.ndarray] | None = None, share: float = 1) -> dict[str, Any]:
        """What the viewer needs of this scan. ``codes`` stand in for the masks where they tell more regions apart."""
        stack = pack_stack(self.frame, self.planes, codes or self.masks, self.window, share)
        stack["data"] |= {
            "regions": [asdict(region) for region in self.regions],
            "areas": [int(np.count_nonzero(mask)) for mask in self.masks],
            "lesionAreas": [label_areas(self.masks, label) for label in self._lesion_labels],
        }
        return stack

    def axial(self, z: int) -> tuple[str, str]:
        """A shown slice and its contours, to print."""
        side = SIDE if self.frame.total > 1 else min(max(SIDE, *self.masks[z].shape), 2 * SIDE)
        return self._view(self.planes[z], self.masks[z], self.frame.spacing[1:], side).data_urls()

    def coronal(self, row: int) -> tuple[str, str]:
        """The plane through a shown row and its contours, to print."""
        values, mask = (np.array([plane[row] for plane in planes]) for planes in (self.planes, self.masks))
        return self._view(values, mask, self.frame.spacing[::2], SIDE).data_urls()

    def thumbnail(self) -> bytes:
        """The worst slice as a small JPEG, with the contours of its lesions alone."""
        mask = self.masks[self.worst]
        lesions = mask * (mask >= self._lesion_labels[0])
        view = self._view(self.planes[self.worst], lesions, self.frame.spacing[1:], _THUMBNAIL_SIDE)
        return encode(view.overlay().convert("RGB"), "JPEG", quality=70, optimize=True)

    @property
    def _lesion_labels(self) -> list[int]:
        return [region.codes[0] for region in self.regions if region.kind == "lesion"]

    def _view(self, values: np.ndarray, mask: np.ndarray, spacing: Sequence[float], side: int) -> View:
        return View.of(values, mask, spacing, self.window, side, palette_of(self.regions))
