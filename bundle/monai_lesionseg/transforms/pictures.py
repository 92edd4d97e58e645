"""Transforms for the tasks on 2D images: radiographs, ultrasound and photographs."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np
from monai.config import KeysCollection
from monai.transforms import MapTransform

from monai_lesionseg.errors import InputError
from monai_lesionseg.io.appearance import as_grey, coloured_share, is_negative_chest, sample_of
from monai_lesionseg.io.dicom_headers import Wanted
from monai_lesionseg.io.image import Image
from monai_lesionseg.measure.chest import measure_chest
from monai_lesionseg.measure.sides import code_sides, projected_dividing_columns
from monai_lesionseg.transforms.chest import missing_sides
from monai_lesionseg.transforms.load import LoadScand
from monai_lesionseg.transforms.tensors import Data, mask_of, on_scan_grid

_MIN_SIDE = 16
_INSISTED = "and was only segmented because of --insist. Do not trust the figures."


class LoadPictured(LoadScand):
    """Read a picture, or refuse one whose header or colour shows that it is meant for another task.

    Args:
        subject: what the task is about, for messages.
        modalities: the DICOM modalities that it takes.
        colour: the task's images have colour, or else are grey.
        body_parts: the DICOM terms for what the images may show, or none to take any.
        kind: has no effect. The configs in users' bundles have it, and MONAI reads those as they are.
    """

    def __init__(
        self,
        subject: str,
        modalities: Sequence[str],
        *,
        colour: bool,
        body_parts: Sequence[str] = (),
        kind: str | None = None,
        keys: KeysCollection = "image",
    ) -> None:
        super().__init__(keys, hounsfield=False)
        self.subject, self.colour = subject, colour
        self.wanted = Wanted(tuple(modalities), tuple(body_parts))

    def accept(self, scan: Image, data: Data) -> Image:
        if data.get("rescale"):
            raise InputError(f"{scan.source}: --rescale gives HU, and a {self.subject} has none.")
        if instead := _no_picture(scan):
            raise InputError(f"{scan.source}: it is {instead}, not a {self.subject}. Check the file, and --task.")
        share = coloured_share(scan.voxels, 6)
        if share < 0.01 if self.colour else share > 0.5:
            scan = refused_or_doubted(
                scan, f"a {'grey' if self.colour else 'colour'} picture, not a {self.subject}", data
            )
        return scan if self.colour else replace(scan, voxels=as_grey(scan.voxels))


def refused_or_doubted(scan: Image, what: str, data: Data, advice: str = "") -> Image:
    """Refuse a picture that is not for the weights. If the item has ``insist``, give it with a warning instead."""
    if not data.get("insist"):
        raise InputError(f"{scan.source}: it is {what}. Check the file and the task, or give --insist.{advice}")
    if any(warning.endswith(_INSISTED) for warning in scan.warnings):
        return scan
    return replace(scan, warnings=(*scan.warnings, f"It is {what}, {_INSISTED}"))


def _no_picture(scan: Image) -> str | None:
    if scan.grid.unit is not None:
        return "a volume, or in a format for volumes"
    if min(scan.voxels.shape[1:3]) < _MIN_SIDE:
        return f"under {_MIN_SIDE} pixels across"
    sample = sample_of(scan.voxels)
    if sample.min() == sample.max():
        return "blank"
    return "a mask" if np.isin(sample, (0, 1, 2, 3, 255)).all() else None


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
