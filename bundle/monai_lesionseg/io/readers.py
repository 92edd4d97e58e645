"""Read an image or a mask of any supported format."""

from collections.abc import Collection

import numpy as np

from monai_lesionseg.errors import InputError
from monai_lesionseg.io.dicom import read_series
from monai_lesionseg.io.dicom_headers import AXIAL_CT, Wanted
from monai_lesionseg.io.dicom_picture import read_dicom_picture
from monai_lesionseg.io.discovery import single_source
from monai_lesionseg.io.files import PathLike
from monai_lesionseg.io.image import Image, Source
from monai_lesionseg.io.itk import read_itk
from monai_lesionseg.io.nifti import read_nifti
from monai_lesionseg.io.pictures import read_picture

Location = PathLike | Source


def read_image(location: Location, wanted: Wanted = AXIAL_CT, *, labels: bool = False) -> Image:
    """The values that the file means, in the axial view.

    Args:
        wanted: the DICOM images to look for at a path.
        labels: it is a mask, so a palette picture gives its indices instead of its colours.
    """
    source = location if isinstance(location, Source) else single_source(location, wanted)
    match source.format:
        case "dicom-picture":
            return read_dicom_picture(source)
        case "dicom":
            voxels, grid = read_series(source)
        case "nifti":
            voxels, grid = read_nifti(source.files[0])
        case "itk":
            voxels, grid = read_itk(source.files[0])
        case "picture":
            voxels, grid = read_picture(source.files[0], labels=labels)
    if voxels.dtype.kind == "f" and not (np.isfinite(voxels.min()) and np.isfinite(voxels.max())):
        raise InputError(f"{source}: some voxels are NaN or infinite. Export it again, or fill them with air.")
    return Image(source, grid.to_axial(voxels), grid)


def read_mask(location: Location, image: Image, allowed: Collection[int] | None = None) -> np.ndarray:
    """A mask's values as uint8, in the axial view of ``image``. A mask of 0 and 255 is read as 0 and 1.

    Args:
        allowed: the values that have a meaning, besides 0.
    """
    mask = read_image(location, labels=True)
    if mask.voxels.ndim > 3:
        raise InputError(f"{mask.source}: it is a colour picture. Save the mask as a grey or palette PNG.")
    voxels = mask.voxels
    if mask.grid.unit is None and voxels.shape[::-1] == image.grid.shape:
        voxels = image.grid.to_axial(voxels.T)  # A picture's pixels lie as its image's do.
    elif not mask.grid.matches(image.grid):
        raise InputError(
            f"{mask.source}: it is not on the grid of {image.source}: {_describe(mask)}, against {_describe(image)}. "
            "Resample the mask to the image."
        )

    labels, present = np.empty(voxels.shape, np.uint8), np.zeros(256, bool)
    for target, values in zip(labels, voxels, strict=True):
        target[:] = np.rint(values).clip(0, 255) if values.dtype != np.uint8 else values
        if values.dtype != np.uint8 and (wrong := np.abs(values - target.astype(np.float32)) > 0.01).any():
            raise InputError(f"{mask.source}: it holds {values[wrong][0]:g}; labels are whole numbers from 0 to 255.")
        present[target[target > 0]] = True
    values = set(np.flatnonzero(present).tolist())
    if values == {255} and (allowed is None or 255 not in allowed):
        labels, values = np.minimum(labels, 1, out=labels), {1}
    if allowed is not None and (unknown := sorted(values - set(allowed))):
        raise InputError(
            f"{mask.source}: the values {unknown[:8]} have no meaning; the known labels are {sorted(allowed)}."
        )
    return labels


def _describe(image: Image) -> str:
    grid = image.grid
    size = " x ".join(map(str, grid.axial_shape[::-1]))
    if grid.unit is None:
        return f"{size} pixels"
    spacing = " x ".join(f"{step:.4g}" for step in grid.spacing[::-1])
    return f"{size} voxels of {spacing} mm from {grid.axial_affine[:3, 3].round(1).tolist()}"
