"""Transforms for the tasks on 2D images: radiographs, ultrasound and photographs."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np
from monai.config import KeysCollection
from monai.transforms import MapTransform

from monai_lesionseg.errors import InputError
from monai_lesionseg.io.appearance import as_grey, coloured_share, evident_kind, is_negative_chest, sample_of
from monai_lesionseg.io.dicom_headers import Wanted
from monai_lesionseg.io.image import Image
from monai_lesionseg.measure.chest import measure_chest
from monai_lesionseg.measure.sides import code_sides, projected_dividing_columns
from monai_lesionseg.transforms.chest import missing_sides
from monai_lesionseg.transforms.load import LoadScand
from monai_lesionseg.transforms.tensors import Data, mask_of, on_scan_grid

_MIN_SIDE = 16


class LoadPictured(LoadScand):
    """Read a picture, or refuse one whose header or content shows that it is meant for another task.

    Args:
        subject: what the task is about, for messages.
        modalities: the DICOM modalities that it takes.
        colour: the task's images have colour, or else are grey.
        kind: the grey images' kind, as :func:`evident_kind` names it, or None to take any.
        body_parts: the DICOM terms for what the images may show, or none to take any.
    """

    def __init__(
        self,
        subject: str,
        modalities: Sequence[str],
        *,
        colour: bool,
        kind: str | None = None,
        body_parts: Sequence[str] = (),
        keys: KeysCollection = "image",
    ) -> None:
        super().__init__(keys, hounsfield=False)
        self.subject, self.colour, self.kind = subject, colour, kind
        self.wanted = Wanted(tuple(modalities), tuple(body_parts))

    def accept(self, scan: Image, data: Data) -> Image:
        if data.get("rescale"):
            raise InputError(f"{scan.source}: --rescale gives HU, and a {self.subject} has none.")
        is_labelled = "masks" in data or "label" in data  # Its labels say more about an image than its looks do.
        if instead := self._what_else(scan) or (None if is_labelled else self._other_kind(scan)):
            raise InputError(f"{scan.source}: it is {instead}, not a {self.subject}. Check the file, and --task.")
        return scan if self.colour else replace(scan, voxels=as_grey(scan.voxels))

    def _what_else(self, scan: Image) -> str | None:
        if scan.grid.unit is not None:
            return "a volume, or in a format for volumes"
        if min(scan.voxels.shape[1:3]) < _MIN_SIDE:
            return f"under {_MIN_SIDE} pixels across"
        sample = sample_of(scan.voxels)
        if sample.min() == sample.max():
            return "blank"
        if self.colour:
            return "a grey picture" if coloured_share(scan.voxels, 6) < 0.01 else None
        if coloured_share(scan.voxels, 6) > 0.5:
            return "a colour picture"
        return "a mask" if np.isin(sample, (0, 1, 2, 3, 255)).all() else None

    def _other_kind(self, scan: Image) -> str | None:
        kind = evident_kind(as_grey(scan.voxels)[0]) if self.kind else None
        return None if kind in (None, self.kind) else f"by its looks {kind}"


class MeasureRadiographd(MapTransform):
    """Code a mask by side and give the item its ``figures``, or refuse a picture that shows no lungs.

    Args:
        min_lung_share: how much of the picture the lungs must fill.
        dark_lungs: an inverted picture is refused.
    """

    def __init__(self, keys: KeysCollection = "pred", *, min_lung_share: float = 0.04, dark_lungs: bool = True) -> None:
        super().__init__(keys)
        self.min_lung_share, self.dark_lungs = min_lung_share, dark_lungs

    def __call__(self, data: Data) -> Data:
        (key,), scan = self.keys, data["scan"]
        mask = mask_of(data[key])
        if np.count_nonzero(mask) < max(1, self.min_lung_share * mask.size):
            raise InputError(
                f"{scan.source}: no lung was found. Is it an upright, frontal chest X-ray with dark lungs?"
            )
        boundary = projected_dividing_columns(mask)
        if self.dark_lungs and not has_dark_lungs(scan.voxels, mask, boundary):
            raise InputError(
                f"{scan.source}: its middle is no brighter than its sides. "
                "If it is a chest X-ray, it is inverted: save it with dark lungs."
            )
        chest = measure_chest(scan.voxels, code_sides(mask, boundary), boundary, None, true_hu=False)
        return data | {key: on_scan_grid(mask[None], scan), "figures": chest, "warnings": missing_sides(chest)}


def has_dark_lungs(voxels: np.ndarray, lung: np.ndarray, boundary: np.ndarray) -> bool:
    """Whether a radiograph's lungs are darker than the ``boundary`` between them, as they are unless it is inverted."""
    grey, rows = voxels[0], np.flatnonzero(lung[0].any(axis=1))
    return not is_negative_chest(grey) and bool(np.median(voxels[lung > 0]) < np.median(grey[rows, boundary[0, rows]]))
