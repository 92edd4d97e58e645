"""A DICOM series as one volume. Slices are placed by position alone, and must form an even stack."""

from concurrent.futures import ThreadPoolExecutor

import numpy as np

from monai_lesionseg.errors import InputError, reading
from monai_lesionseg.io.dicom_headers import Frame, frames_of, read_dataset
from monai_lesionseg.io.dicom_pixels import stored_frames
from monai_lesionseg.io.files import File
from monai_lesionseg.io.grid import LPS_TO_RAS, MAX_SIDE, Grid
from monai_lesionseg.io.image import Source

_PADDING_HU = -1024
_AGAIN = "Export the series again."


def read_series(source: Source) -> tuple[np.ndarray, Grid]:
    """The HU as ``(columns, rows, slices)``, and their grid."""
    frames = sorted_frames(source)
    grid = _grid_of(source, frames)
    voxels = np.empty(grid.shape[::-1], np.int16)
    places: dict[File, dict[int, int]] = {}
    for place, frame in enumerate(frames):
        places.setdefault(frame.file, {})[frame.index] = place

    def decode(file: File) -> None:
        dataset = read_dataset(file, pixels=True)
        with reading(file, "DICOM pixels; it may be truncated"):
            padding = [dataset.get(keyword) for keyword in ("PixelPaddingValue", "PixelPaddingRangeLimit")]
            for (_, place), stored in zip(sorted(places[file].items()), stored_frames(file, dataset), strict=True):
                voxels[place] = _to_hu(stored, frames[place].rescale, padding)

    with ThreadPoolExecutor(4) as pool:
        list(pool.map(decode, places))
    return voxels.T, grid


def sorted_frames(source: Source) -> list[Frame]:
    """The frames of a series in the order of the volume's last axis."""
    frames: list[Frame] = []
    for file in source.files:
        with reading(file, "DICOM"):
            dataset = read_dataset(file)
            if len(frames) + int(dataset.get("NumberOfFrames") or 1) > MAX_SIDE:
                raise InputError(f"{source}: it has more slices than the limit of {MAX_SIDE:,}.")
            frames += frames_of(file, dataset)
    first = frames[0]
    for frame in frames:
        if frame.size != first.size or np.abs(frame.axes - first.axes).max() > 1e-3 * np.abs(first.axes).max():
            raise InputError(
                f"{source}: {frame.file} and {first.file} differ in size, pixel spacing or orientation. {_AGAIN}"
            )
    normal = first.normal
    return sorted(frames, key=lambda frame: frame.position @ normal)


def _grid_of(source: Source, frames: list[Frame]) -> Grid:
    first, positions = frames[0], np.array([frame.position for frame in frames])
    affine = np.eye(4)
    affine[:3, :2], affine[:3, 3] = first.axes.T, first.position
    # Under gantry tilt the step is not along the normal, and the affine keeps that shear.
    affine[:3, 2] = _even_step(source, positions) if len(frames) > 1 else first.normal
    return Grid.checked(source, (*first.size, len(frames)), LPS_TO_RAS @ affine)


def _even_step(source: Source, positions: np.ndarray) -> np.ndarray:
    gaps, z = np.linalg.norm(np.diff(positions, axis=0), axis=1), positions[:, 2]
    if (repeated := np.unique(z[1:][gaps < 0.01])).size:
        listed = ", ".join(f"{at:.1f}" for at in repeated[:5]) + (" and more" if repeated.size > 5 else "")
        raise InputError(f"{source}: slices are repeated at z = {listed} mm. Export one acquisition, once.")

    usual = np.sort(gaps)[(len(gaps) - 1) // 2]
    tolerance = min(max(0.11, 0.05 * usual), 0.3 * usual)  # Some scanners round positions to 0.1 mm.
    if (odd := np.flatnonzero(np.abs(gaps - usual) > tolerance)).size:
        where = "; ".join(f"between z = {z[i]:.1f} and {z[i + 1]:.1f} mm" for i in odd[:5])
        multiples = gaps[odd] / usual
        missing = (multiples > 1.5).all() and np.allclose(multiples, multiples.round(), atol=0.1)
        raise InputError(
            f"{source}: slices are {'missing' if missing else 'unevenly spaced'} {where}"
            f"{' and more' if odd.size > 5 else ''} (the step elsewhere is {usual:.3g} mm). {_AGAIN}"
        )

    step = (positions[-1] - positions[0]) / len(gaps)
    drift = np.linalg.norm(positions - positions[0] - np.arange(len(z))[:, None] * step, axis=1)
    if drift.max() > 2 * tolerance:
        raise InputError(
            f"{source}: slices are unevenly spaced: the one at z = {z[drift.argmax()]:.1f} mm lies "
            f"{drift.max():.1f} mm off an even stack. {_AGAIN}"
        )
    return step


def _to_hu(stored: np.ndarray, rescale: tuple[float, float], padding: list[int | None]) -> np.ndarray:
    hu = stored * np.float32(rescale[0])
    hu += np.float32(rescale[1])
    # Padding is often written with the wrong sign, so it is read as the pixels' own type.
    bounds = np.array([value for value in padding if isinstance(value, int)], np.int64).astype(stored.dtype)
    if bounds.size:
        # Padding that lies among real values, such as 0 for air, is left as it is.
        hu[(stored >= bounds.min()) & (stored <= bounds.max()) & (hu > 250)] = _PADDING_HU
    return np.rint(hu, out=hu).clip(-32768, 32767, out=hu)
