"""Where the slices of a DICOM series lie. They are placed by position alone, and must leave no gap."""

from dataclasses import dataclass
from itertools import pairwise

import numpy as np

from monai_lesionseg.errors import InputError, reading
from monai_lesionseg.io.dicom_headers import Frame, frames_of, read_dataset, whole_number
from monai_lesionseg.io.grid import LPS_TO_RAS, MAX_SIDE, Grid
from monai_lesionseg.io.image import Shortfall, Source

_AGAIN = "Export the series again."
_SAME_PLACE_MM = 0.01
_MOST_CHANGES_OF_STEP = 6  # More than that is no protocol, but two series in one, or slices lost here and there.


@dataclass(frozen=True, eq=False)
class Stack:
    """The frames of a series on an even grid.

    Attributes:
        frames: one for each position, in the order of the grid's last axis.
        repeats: further frames at a position that is taken, each with the index of the frame that took it.
        places: where each frame lies along the grid's last axis. They are 0, 1, 2... unless the step changes.
    """

    frames: list[Frame]
    repeats: list[tuple[int, Frame]]
    places: np.ndarray
    grid: Grid
    warnings: tuple[str, ...]
    shortfall: Shortfall | None

    @property
    def frame_of_slice(self) -> np.ndarray:
        """For each slice of the grid, the index of the nearest frame."""
        return np.searchsorted((self.places[1:] + self.places[:-1]) / 2, np.arange(self.grid.shape[2]))

    @property
    def slice_of_frame(self) -> np.ndarray:
        """For each frame, the index of the nearest slice of the grid."""
        return np.rint(self.places).astype(int)

    def positions_for(self, position: np.ndarray) -> list[np.ndarray]:
        """Where the slices lie that show the frame at a position, in LPS mm. A thick frame fills several."""
        distances = np.linalg.norm([frame.position - position for frame in self.frames], axis=1)
        if distances.min() > 0.1:
            return [position]
        slices = np.flatnonzero(self.frame_of_slice == distances.argmin())
        return [(LPS_TO_RAS @ self.grid.affine @ [0, 0, z, 1])[:3] for z in slices]


def read_stack(source: Source) -> Stack:
    """Lay out a series from its headers."""
    every_frame, announced = _read_frames(source)
    frames: list[Frame] = []
    repeats = []
    for frame in every_frame:
        if frames and np.linalg.norm(frame.position - frames[-1].position) < _SAME_PLACE_MM:
            repeats.append((len(frames) - 1, frame))
        else:
            frames.append(frame)

    first, warnings = frames[0], []
    affine, places = np.eye(4), _places(source, frames)
    affine[:3, :2], affine[:3, 3] = first.axes.T, first.position
    # Under gantry tilt the step is not along the normal, and the affine keeps that shear.
    affine[:3, 2] = (frames[-1].position - first.position) / places[-1] if len(frames) > 1 else first.normal
    grid = Grid.checked(source, (*first.size, round(places[-1]) + 1), LPS_TO_RAS @ affine)
    if not np.array_equal(places, np.arange(len(frames))):
        steps = np.diff(places) * grid.spacing[0]
        warnings.append(
            f"The step between slices changes from {steps.min():.3g} to {steps.max():.3g} mm, without a gap. The "
            f"mask lies on an even grid of {grid.spacing[0]:.3g} mm, on which the thicker slices are repeated."
        )
    return Stack(frames, repeats, places, grid, tuple(warnings), _shortfall(frames, announced))


def _read_frames(source: Source) -> tuple[list[Frame], int]:
    """The frames in order along their normal, and how many images the headers say that there are."""
    frames: list[Frame] = []
    announced = source.listed_files
    for file in source.files:
        with reading(file, "DICOM"):
            dataset = read_dataset(file)
            if len(frames) + int(dataset.get("NumberOfFrames") or 1) > MAX_SIDE:
                raise InputError(f"{source}: it has more slices than the limit of {MAX_SIDE:,}.")
            frames += frames_of(file, dataset)
            for keyword in ("ImagesInAcquisition", "NumberOfSeriesRelatedInstances"):
                announced = max(announced, whole_number(dataset, keyword) or 0)
    first = frames[0]
    for frame in frames:
        if frame.size != first.size or np.abs(frame.axes - first.axes).max() > 1e-3 * np.abs(first.axes).max():
            raise InputError(
                f"{source}: {frame.file} and {first.file} differ in size, pixel spacing or orientation. {_AGAIN}"
            )
    normal = first.normal
    return sorted(frames, key=lambda frame: frame.position @ normal), announced


def _places(source: Source, frames: list[Frame]) -> np.ndarray:
    """Where each frame lies on an even grid that starts at the first and ends at the last."""
    if len(frames) == 1:
        return np.zeros(1)
    positions = np.array([frame.position for frame in frames])
    gaps, z = np.linalg.norm(np.diff(positions, axis=0), axis=1), positions[:, 2]
    usual = np.sort(gaps)[(len(gaps) - 1) // 2]
    tolerance = min(max(0.11, 0.05 * usual), 0.3 * usual)  # Some scanners round positions to 0.1 mm.

    places = np.arange(len(frames), dtype=float)
    if (odd := np.flatnonzero(np.abs(gaps - usual) > tolerance)).size:
        reaches = np.array([max(a.thickness, b.thickness) for a, b in pairwise(frames)])
        uncovered = np.flatnonzero(gaps > reaches + tolerance)
        is_kept = np.abs(np.diff(gaps)) <= tolerance
        if uncovered.size or not is_kept.any() or np.count_nonzero(~is_kept) > _MOST_CHANGES_OF_STEP:
            raise _uneven(source, z, gaps, np.intersect1d(odd, uncovered) if np.isin(odd, uncovered).any() else odd)
        finest = gaps[1:][is_kept].min()  # A lone odd step, where two parts join, does not set the grid.
        finest = gaps[np.abs(gaps - finest) <= tolerance].mean()
        places = np.append(0, gaps.cumsum()) / gaps.sum() * round(gaps.sum() / finest)

    even = positions[0] + (places / places[-1])[:, None] * (positions[-1] - positions[0])
    drift = np.linalg.norm(positions - even, axis=1)
    if drift.max() > 2 * tolerance:
        raise InputError(
            f"{source}: slices are unevenly spaced: the one at z = {z[drift.argmax()]:.1f} mm lies "
            f"{drift.max():.1f} mm off an even stack. {_AGAIN}"
        )
    return places.round(3)


def _uneven(source: Source, z: np.ndarray, gaps: np.ndarray, odd: np.ndarray) -> InputError:
    usual = np.sort(gaps)[(len(gaps) - 1) // 2]
    where = "; ".join(f"between z = {z[i]:.1f} and {z[i + 1]:.1f} mm" for i in odd[:5])
    multiples = gaps[odd] / usual
    missing = (multiples > 1.5).all() and np.allclose(multiples, multiples.round(), atol=0.1)
    return InputError(
        f"{source}: slices are {'missing' if missing else 'unevenly spaced'} {where}"
        f"{' and more' if odd.size > 5 else ''} (the step elsewhere is {usual:.3g} mm). {_AGAIN}"
    )


def _shortfall(frames: list[Frame], announced: int) -> Shortfall | None:
    """What the headers show of slices that are missing beyond the ends of the stack."""
    if len(frames) == 1:
        return None
    if announced > len(frames):
        return Shortfall(frozenset({"top", "bottom"}), f"{len(frames)} of its {announced} images are here")
    numbers = [frame.number or 0 for frame in sorted(frames, key=lambda frame: frame.position[2])]
    # A scout and a report may take the first numbers.
    if set(np.diff(numbers).tolist()) in ({1}, {-1}) and min(numbers) > 3:
        end = "bottom" if numbers[0] < numbers[-1] else "top"
        return Shortfall(frozenset({end}), f"its images are numbered from {min(numbers)}")
    return None
