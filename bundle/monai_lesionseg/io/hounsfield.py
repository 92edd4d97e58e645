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
    has_chest_outline,
    row_spans,
    sample_of,
    within_border,
)
from monai_lesionseg.io.image import Image
from monai_lesionseg.io.padding import fill_value, is_masked_to_lungs, padding_as_air, with_chest_wall

LUNG_WINDOW = (-1250, 250)
"""What 0 and 255 stand for in the 8-bit volumes of COVID-19-CT-Seg."""

_SOFT_TISSUE_HU, _DARKEST_LUNG_HU = 10, -950
_AIR_HU, _MUSCLE_HU = -1000, 55
_GIVE_RESCALE = "Export the scan in HU, or give --rescale SLOPE INTERCEPT."


def to_hounsfield(image: Image, rescale: tuple[float, float] | None = None) -> Image:
    """The image in whole HU, with air for its padding.

    Args:
        rescale: the slope and intercept that give HU from the values as read.
    """
    if rescale is None and image.source.format == "picture":
        return _from_picture(image)
    if rescale is None and not image.claims_hu:
        raise InputError(
            f"{image.source}: its RescaleType is US (unspecified), not HU. "
            "If you know that its values are HU, give --rescale 1 0."
        )
    sample = sample_of(image.voxels, 64)
    if rescale is None and image.source.format != "dicom" and sample.min() >= 0 and 128 <= sample.max() <= 255:
        low, high = _window_of(image, sample)
        rescale = ((high - low) / 255, low)
        note = f"The 8-bit values were read as a lung window of {low} to {high} HU, so HU are approximate."
        image = _warned(replace(image, has_approximate_hu=True), note)
    slope, intercept = rescale or (1, 0)
    hu = _rescaled(image.voxels, slope, intercept)

    fill = fill_value(hu)
    if fill is not None and is_masked_to_lungs(hu, fill):
        note = "The scan is masked to the lungs. Soft tissue was put around them, and what the mask left out is missed."
        return _warned(replace(image, voxels=with_chest_wall(hu, fill, image.grid.spacing)), note)
    # Air at 0 would also look like padding, but then the scan has nothing as dark as lung.
    if fill is not None and fill > -900 and (sample * slope + intercept < min(fill - 100, -600)).mean() > 0.01:
        padded, hu = hu, padding_as_air(hu, fill)
        if not _looks_like_hu(sample_of(hu, 64)[sample_of(padded, 64) != fill]):
            hu = padded
    _check_values(image, sample_of(hu, 64), slope, intercept)
    return replace(image, voxels=hu)


def _warned(image: Image, warning: str) -> Image:
    return replace(image, warnings=(*image.warnings, warning))


def _rescaled(voxels: np.ndarray, slope: float, intercept: float) -> np.ndarray:
    if (slope, intercept) == (1, 0) and voxels.dtype == np.int16:
        return np.ascontiguousarray(voxels)
    hu = np.empty(voxels.shape, np.int16)
    for target, values in zip(hu, voxels, strict=True):
        target[:] = np.rint(values * np.float32(slope) + np.float32(intercept)).clip(-32768, 32767)
    return hu


def _window_of(image: Image, grey: np.ndarray) -> tuple[int, int]:
    """The HU of 0 and 255 in an 8-bit volume, from two landmarks: the air around the body, and muscle."""
    rows, columns = np.ogrid[-1 : 1 : grey.shape[1] * 1j, -1 : 1 : grey.shape[2] * 1j]
    is_scanned = np.hypot(rows, columns) < 0.95  # The corners may be padding.
    bright = grey > bright_threshold(grey.ravel())
    is_around = ~row_spans(bright.swapaxes(1, 2)).swapaxes(1, 2)
    around, problem = grey[is_around & is_scanned], f"{image.source}: its values run from 0 to 255"
    if around.size < 0.03 * grey.size:  # The body fills the scan, so the darkest of the airways must do.
        around = np.sort(grey[:, is_scanned], axis=None)[: grey.size // 200 + 1]
    shown = around[around > 0]
    air = np.convolve(np.bincount(shown.astype(int), minlength=256), [1, 2, 3, 2, 1], "same").argmax()
    fat, muscle = np.percentile(grey[bright], [25, 75]) if bright.any() else (air, air)
    if np.count_nonzero(np.abs(shown - air) < 8) < 0.2 * around.size or muscle > 254:
        raise InputError(f"{problem}, in a window that cuts off air or soft tissue, so HU are lost. {_GIVE_RESCALE}")
    if muscle - fat >= 0.25 * (muscle - air):
        raise InputError(f"{problem}, and do not show the air and the even tissue of a CT. {_GIVE_RESCALE}")
    usual_air, usual_muscle = np.interp([air, muscle], [0, 255], LUNG_WINDOW)
    if abs(usual_air - _AIR_HU) < 35 and abs(usual_muscle - _MUSCLE_HU) < 55:
        return LUNG_WINDOW
    step = (_MUSCLE_HU - _AIR_HU) / (muscle - air)
    return round(_AIR_HU - air * step), round(_AIR_HU + (255 - air) * step)


def _check_values(image: Image, hu: np.ndarray, slope: float, intercept: float) -> None:
    """Any chest CT has air or lung near -1000 HU and soft tissue near 0."""
    if _looks_like_hu(hu):
        if hu.min() > -930 and (hu == hu.min()).mean() > 0.1:
            raise InputError(
                f"{image.source}: its values are cut off at {hu.min():g} HU, which hides healthy lung. {_GIVE_RESCALE}"
            )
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
    inside = grey[unframed := within_border(grey)]
    step = max(1, min(inside.shape) // 256)
    small = inside[::step, ::step]
    bright = small > bright_threshold(small)
    if not bright.any() or min(small.shape) < 16:
        raise InputError(f"{image.source}: the picture is blank, or too small to be a CT slice.")
    enclosed = ndimage.binary_fill_holes(bright) & ~bright
    dark = small[enclosed if enclosed.mean() > 0.02 else ~bright]
    tissue, air = np.median(small[bright]), np.percentile(dark, 3)
    black_level = np.percentile(small, 1)
    black_level += 0.015 * (tissue - black_level)  # JPEG adds some noise.
    hidden = (
        f"{image.source}: its lungs are plain black, as in a soft-tissue window, which hides ground glass. "
        "Export the slice in a lung window, or better as DICOM."
    )
    if _has_black_holes(small > black_level):
        raise InputError(hidden)
    if edge_sharpness(small) < (1.95 if has_chest_outline(small) else 1.25):
        raise InputError(f"{image.source}: it lacks the even tissue and sharp edges of a CT slice. Is it a radiograph?")
    if (dark <= black_level).mean() > 0.5:
        raise InputError(hidden)
    if grey[0, 0] > (tissue + air) / 2:  # A light border would pass for tissue.
        grey = np.full_like(grey, small.min())
        grey[unframed] = inside
    hu = (grey - air) * ((_SOFT_TISSUE_HU - _DARKEST_LUNG_HU) / (tissue - air)) + _DARKEST_LUNG_HU
    note = (
        "A picture has no orientation, size or HU: its left was taken as the patient's right, "
        "and densities were estimated from its grey levels."
    )
    return _warned(replace(image, voxels=np.rint(hu).clip(-32768, 32767).astype(np.int16)[None]), note)


def _has_black_holes(is_lit: np.ndarray) -> bool:
    """Whether large parts inside the body are as black as the picture gets."""
    body = ndimage.binary_fill_holes(ndimage.binary_opening(is_lit))
    return bool(ndimage.binary_opening(body & ~is_lit, iterations=2).sum() > 0.08 * body.sum())
