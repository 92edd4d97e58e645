"""Make sure that an image's values are CT numbers, or can be turned into them."""

from dataclasses import replace

import numpy as np
from scipy import ndimage

from monai_lesionseg.errors import InputError
from monai_lesionseg.io.appearance import (
    as_grey,
    bright_threshold,
    coloured_share,
    edge_sharpness,
    evident_kind,
    sample_of,
)
from monai_lesionseg.io.image import Image

LUNG_WINDOW = (-1250, 250)
"""What 0 and 255 stand for in the 8-bit volumes of COVID-19-CT-Seg."""

_SOFT_TISSUE_HU, _DARKEST_LUNG_HU = 10, -950


def to_hounsfield(image: Image, rescale: tuple[float, float] | None = None) -> Image:
    """The image in whole HU.

    Args:
        rescale: the slope and intercept that give HU from the values as read.
    """
    if rescale is None and image.source.format == "picture":
        return _from_picture(image)
    sample = sample_of(image.voxels, 64)
    if rescale is None and image.source.format != "dicom" and sample.min() >= 0 and 128 <= sample.max() <= 255:
        low, high = LUNG_WINDOW
        rescale = ((high - low) / 255, low)
        note = (
            f"The values run from 0 to 255 and were read as a lung window of {low} to {high} HU, so HU are approximate."
        )
        image = replace(image, warnings=(*image.warnings, note))
    slope, intercept = rescale or (1, 0)
    _check_values(image, sample * slope + intercept, slope, intercept)

    if rescale is None and image.voxels.dtype == np.int16:
        return replace(image, voxels=np.ascontiguousarray(image.voxels))
    hu = np.empty(image.voxels.shape, np.int16)
    for target, values in zip(hu, image.voxels, strict=True):
        target[:] = np.rint(values * np.float32(slope) + np.float32(intercept)).clip(-32768, 32767)
    return replace(image, voxels=hu)


def _check_values(image: Image, hu: np.ndarray, slope: float, intercept: float) -> None:
    """Any chest CT has air or lung near -1000 HU and soft tissue near 0."""
    if _looks_like_hu(hu):
        return
    problem = (
        f"{image.source}: its values ({hu.min():g} to {hu.max():g}) do not show air near -1000 HU and tissue near 0"
    )
    for offset in (-1024, 1024, -32768, -2048, -8192):
        if _looks_like_hu(hu + offset):
            raise InputError(
                f"{problem}. They seem to be offset: if air is at about {-1024 - offset}, "
                f"give --rescale {slope:g} {intercept + offset:g}."
            )
    raise InputError(
        f"{problem}. It may be no CT (an MR, a radiograph, a mask), hold no lung, or have been normalised; "
        "in that case give --rescale SLOPE INTERCEPT to restore HU."
    )


def _looks_like_hu(hu: np.ndarray) -> bool:
    air, between, tissue, dense = np.histogram(hu, [-1300, -600, -250, 251, np.inf])[0] / hu.size
    return bool(air > 0.02 and tissue > 0.03 and tissue > max(between, dense))


def _from_picture(image: Image) -> Image:
    """Undo an unknown linear window by two landmarks: soft tissue, and the darkest air inside the body."""
    if coloured_share(image.voxels, 24) > 0.05:
        raise InputError(f"{image.source}: it is a colour picture, not a CT slice. Check the file, and --task.")
    grey = as_grey(image.voxels)[0].astype(np.float32)
    step = max(1, min(grey.shape) // 256)
    small = grey[::step, ::step]
    bright = small > bright_threshold(small)
    if not bright.any() or min(small.shape) < 16:
        raise InputError(f"{image.source}: the picture is blank, or too small to be a CT slice.")
    if edge_sharpness(small) < (1.95 if evident_kind(small) == "a radiograph" else 1.25):
        raise InputError(f"{image.source}: it lacks the even tissue and sharp edges of a CT slice. Is it a radiograph?")
    enclosed = ndimage.binary_fill_holes(bright) & ~bright
    tissue, air = np.median(small[bright]), np.percentile(small[enclosed if enclosed.mean() > 0.02 else ~bright], 3)
    hu = (grey - air) * ((_SOFT_TISSUE_HU - _DARKEST_LUNG_HU) / (tissue - air)) + _DARKEST_LUNG_HU
    note = (
        "A picture has no orientation, size or HU: its left was taken as the patient's right, "
        "and densities were estimated from its grey levels."
    )
    return replace(
        image, voxels=np.rint(hu).clip(-32768, 32767).astype(np.int16)[None], warnings=(*image.warnings, note)
    )
