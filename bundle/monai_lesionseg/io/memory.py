"""Images that are already in memory: nibabel's, SimpleITK's, MONAI's ``MetaTensor``, or an array with an affine."""

from typing import Any

import numpy as np
from monai.data import MetaTensor
from nibabel.nifti1 import Nifti1Pair
from nibabel.spatialimages import SpatialImage

from monai_lesionseg.errors import InputError
from monai_lesionseg.io.grid import LPS_TO_RAS, MM_PER_UNIT, Grid
from monai_lesionseg.io.image import Image, Source, require_finite
from monai_lesionseg.io.itk import affine_of
from monai_lesionseg.io.nifti import require_one_geometry, require_orientation
from monai_lesionseg.io.pictures import as_voxels

_NAME = "the image in memory"


def from_memory(given: Any, affine: np.ndarray | None = None, *, picture: bool = False) -> tuple[Image, bool]:
    """A copy of the image, and whether its own array has the grid's axes in reverse, as SimpleITK's has.

    Args:
        affine: from a plain array's axes to RAS in mm. An array without one is a picture, with rows first.
        picture: take a single plane as a picture even though it has a place in space.
    """
    unit, is_reversed = "mm", False
    if affine is not None and (hasattr(given, "affine") or hasattr(given, "GetDirection")):
        raise InputError(f"{_NAME}: it has an affine of its own. Leave out affine=, or give a plain array.")
    if isinstance(given, MetaTensor):
        array, affine = _from_meta_tensor(given)
    elif isinstance(given, SpatialImage):
        array, affine = np.asanyarray(given.dataobj), given.affine
        unit = given.header.get_xyzt_units()[0] if hasattr(given.header, "get_xyzt_units") else unit
    elif hasattr(given, "GetDirection"):
        (array, affine), is_reversed = _from_simpleitk(given), True
    else:
        array, is_reversed = np.asarray(given), affine is None
        array = array.swapaxes(0, 1) if is_reversed and array.ndim > 1 else array
    if array.dtype.kind not in "iuf" or not array.size:
        raise InputError(f"{_NAME}: its values must be numbers.")
    require_finite(_NAME, array)

    if affine is not None and not (picture and array.shape[2:] in ((), (1,))):
        if np.shape(affine) != (4, 4):
            raise InputError(f"{_NAME}: its affine must be 4 x 4, not {np.shape(affine)}.")
        grid = Grid.checked(_NAME, array.shape, np.array(affine, float), unit if unit in MM_PER_UNIT else "mm")
        _require_sound_header(given, grid)
        return Image(Source(_NAME, "nifti", ()), grid.to_axial(array.reshape(grid.shape)).copy(), grid), is_reversed
    if array.ndim not in (2, 3) or array.shape[2:] not in ((), (1,), (3,), (4,)):
        raise InputError(f"{_NAME}: its size is {array.shape}, so it is no picture. Give a volume's affine=.")
    grid = Grid.checked(_NAME, array.shape[:2], LPS_TO_RAS, None)
    pixels = array.reshape(*array.shape[:2], -1)[..., :3].swapaxes(0, 1)
    return Image(Source(_NAME, "picture", ()), grid.to_axial(as_voxels(pixels)).copy(), grid), is_reversed


def _require_sound_header(given: Any, grid: Grid) -> None:
    """Hold the NIfTI header that came with an image to what is asked of a file's, while it still describes it."""
    if isinstance(given, MetaTensor) and {"sform_code", "qform_code"} <= set(given.meta):
        if np.allclose(given.meta.get("original_affine", grid.affine), grid.affine):
            require_orientation(_NAME, given.meta)
    elif isinstance(given, Nifti1Pair) and np.allclose(given.header.get_best_affine(), grid.affine, atol=1e-4):
        require_orientation(_NAME, given.header)
        require_one_geometry(_NAME, given.header, grid)


def _from_meta_tensor(tensor: MetaTensor) -> tuple[np.ndarray, np.ndarray | None]:
    """The array with any channels last. MONAI gives a picture the identity as its affine."""
    array, affine = tensor.as_tensor().detach().cpu().numpy(), tensor.affine.numpy()
    axes = len(tensor.meta.get("spatial_shape", "xyz"))
    if array.ndim > axes and len(array) <= 4:
        array = np.moveaxis(array, 0, -1)
    if axes == 2 and np.array_equal(affine, np.eye(len(affine))):
        return array, None
    return array, LPS_TO_RAS @ affine if tensor.meta.get("space") == "LPS" else affine


def _from_simpleitk(image: Any) -> tuple[np.ndarray, np.ndarray | None]:
    import SimpleITK

    array = SimpleITK.GetArrayViewFromImage(image).swapaxes(0, image.GetDimension() - 1)
    return array, affine_of(image) if image.GetDimension() == 3 else None
