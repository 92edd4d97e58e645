"""A DICOM series as one volume."""

from collections.abc import Callable, Iterable
from concurrent.futures import ThreadPoolExecutor

import numpy as np

from monai_lesionseg.errors import InputError, reading
from monai_lesionseg.io.dicom_headers import Frame, read_dataset
from monai_lesionseg.io.dicom_pixels import stored_frames
from monai_lesionseg.io.dicom_stack import read_stack
from monai_lesionseg.io.files import File
from monai_lesionseg.io.image import Image, Source

_PADDING_HU = -1024


def read_series(source: Source) -> Image:
    """The series with its values rescaled. A slice that is there twice counts once."""
    stack = read_stack(source)
    voxels = np.empty(stack.grid.shape[::-1], np.int16)
    frame_of_slice, differing = stack.frame_of_slice, []

    def fill(index: int, hu: np.ndarray) -> None:
        voxels[frame_of_slice == index] = hu

    def compare(index: int, hu: np.ndarray) -> None:
        if (voxels[frame_of_slice == index] != hu).any():
            differing.append(stack.frames[index].position[2])

    _decode(enumerate(stack.frames), fill)
    _decode(stack.repeats, compare)
    if differing:
        heights = np.unique(differing)
        listed = ", ".join(f"{z:.1f}" for z in heights[:5]) + (" and more" if len(heights) > 5 else "")
        raise InputError(
            f"{source}: slices are repeated at z = {listed} mm, with different pixels. Export one acquisition, once."
        )
    claims_hu = all(frame.claims_hu for frame in stack.frames)
    axial = stack.grid.to_axial(voxels.T)
    return Image(source, axial, stack.grid, stack.warnings, shortfall=stack.shortfall, claims_hu=claims_hu)


def _decode(frames: Iterable[tuple[int, Frame]], take: Callable[[int, np.ndarray], None]) -> None:
    """Hand each frame's number and rescaled values to ``take``, reading each file once."""
    by_file: dict[File, dict[int, tuple[int, Frame]]] = {}
    for number, frame in frames:
        by_file.setdefault(frame.file, {})[frame.index] = number, frame

    def decode(file: File) -> None:
        dataset = read_dataset(file, pixels=True)
        with reading(file, "DICOM pixels; it may be truncated"):
            padding = [dataset.get(keyword) for keyword in ("PixelPaddingValue", "PixelPaddingRangeLimit")]
            count = int(dataset.get("NumberOfFrames") or 1)
            for index, stored in zip(range(count), stored_frames(file, dataset), strict=True):
                if index in by_file[file]:
                    number, frame = by_file[file][index]
                    take(number, _to_hu(stored, frame.rescale, padding))

    with ThreadPoolExecutor(4) as pool:
        list(pool.map(decode, by_file))


def _to_hu(stored: np.ndarray, rescale: tuple[float, float], padding: list[int | None]) -> np.ndarray:
    hu = stored * np.float32(rescale[0])
    hu += np.float32(rescale[1])
    # Padding is often written with the wrong sign, so it is read as the pixels' own type.
    bounds = np.array([value for value in padding if isinstance(value, int)], np.int64).astype(stored.dtype)
    if bounds.size:
        # Padding that lies among real values, such as 0 for air, is left as it is.
        hu[(stored >= bounds.min()) & (stored <= bounds.max()) & (hu > 250)] = _PADDING_HU
    return np.rint(hu, out=hu).clip(-32768, 32767, out=hu)
