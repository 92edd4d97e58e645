"""The geometry of an image, and the standard view of its voxels."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np
from nibabel import orientations

from monai_lesionseg.errors import InputError

MAX_SIDE = 8192
MAX_VOXELS = 2**30
MAX_BYTES = 3 * 2**30
MM_PER_UNIT = {"mm": 1.0, "meter": 1000.0, "micron": 0.001}

LPS_TO_RAS = np.diag([-1.0, -1.0, 1.0, 1.0])
_LPS = orientations.axcodes2ornt("LPS")


@dataclass(frozen=True, eq=False)
class Grid:
    """Where the voxels of a file lie.

    The *axial view* of an array is ``(slices, rows, columns)``: feet to head, front to back, and the patient's
    right to left. Everything after reading works on that view, whatever the order and flips in the file.

    Attributes:
        shape: the file's own three axes.
        affine: from those axes to RAS, as NIfTI defines it.
        unit: the unit of the affine, or None for a picture, whose pixels have no known size.
    """

    shape: tuple[int, ...]
    affine: np.ndarray
    unit: str | None = "mm"

    @classmethod
    def checked(cls, name: object, shape: Sequence[int], affine: np.ndarray, unit: str | None = "mm") -> Grid:
        """Make a grid from a header, refusing it before any voxel is allocated."""
        sides = tuple(int(n) for n in shape)
        described = " x ".join(map(str, sides))
        if len(sides) < 2 or min(sides) < 1 or math.prod(sides[3:]) != 1:
            raise InputError(f"{name}: its size is {described}, which is not one slice or volume. Save each apart.")
        if max(sides) > MAX_SIDE or math.prod(sides) > MAX_VOXELS:
            raise InputError(
                f"{name}: {described} voxels are past the limit of {MAX_SIDE:,} a side and {MAX_VOXELS:,} in all. "
                "Crop it, or save it at a coarser spacing."
            )
        if not np.isfinite(affine).all() or np.linalg.matrix_rank(affine[:3, :3]) < 3:
            raise InputError(f"{name}: its header gives no usable voxel size or orientation. Export it again.")
        grid = cls((*sides, 1)[:3], affine, unit)
        if unit is not None and not 0.02 <= grid.spacing[1:].min() <= grid.spacing[1:].max() <= 30:
            raise InputError(
                f"{name}: its pixels measure {grid.spacing[2]:g} x {grid.spacing[1]:g} mm, which no CT's do. "
                "Correct the spacing or the unit in its header."
            )
        return grid

    def require_room(self, name: object, voxel_bytes: int, copies: int = 1) -> None:
        """Refuse, from the header, voxels that would not fit into an ordinary computer's memory with their results."""
        if (size := math.prod(self.shape) * voxel_bytes * copies) > MAX_BYTES:
            raise InputError(
                f"{name}: its voxels would take {size / 2**30:.1f} GiB, which is past the limit of "
                f"{MAX_BYTES >> 30} GiB. Crop it, or save it with 16-bit integers."
            )

    @cached_property
    def _orientation(self) -> np.ndarray:
        return orientations.io_orientation(self.affine)

    def to_axial(self, array: np.ndarray) -> np.ndarray:
        """View an array of the file's shape as ``(slices, rows, columns)``. Further axes stay last."""
        turned = orientations.apply_orientation(array, orientations.ornt_transform(self._orientation, _LPS))
        return turned.swapaxes(0, 2)

    def from_axial(self, array: np.ndarray) -> np.ndarray:
        """The inverse of :meth:`to_axial`."""
        return orientations.apply_orientation(
            array.swapaxes(0, 2), orientations.ornt_transform(_LPS, self._orientation)
        )

    @property
    def axial_shape(self) -> tuple[int, ...]:
        return self.to_axial(np.broadcast_to(0, self.shape)).shape

    @property
    def affine_mm(self) -> np.ndarray:
        scale = MM_PER_UNIT[self.unit or "mm"]
        return np.diag([scale, scale, scale, 1]) @ self.affine

    @cached_property
    def axial_affine(self) -> np.ndarray:
        """From ``(slice, row, column)`` of the axial view to RAS in mm."""
        turn = orientations.inv_ornt_aff(orientations.ornt_transform(self._orientation, _LPS), self.shape)
        return (self.affine_mm @ turn)[:, [2, 1, 0, 3]]

    @property
    def spacing(self) -> np.ndarray:
        """The steps between slices, rows and columns, in mm."""
        return np.linalg.norm(self.axial_affine[:3, :3], axis=0)

    @property
    def is_sheared(self) -> bool:
        """Whether the axes are too far from right angles for a rotation to stand in, as under gantry tilt."""
        directions = self.axial_affine[:3, :3] / self.spacing
        slants = np.abs(directions.T @ directions - np.eye(3))
        # Rounded direction cosines also slant the axes, but move no voxel by a noticeable part of its size.
        return bool(
            (slants * self.spacing * self.axial_shape).max() > 0.05 * self.spacing.min() and slants.max() > 1e-4
        )

    @property
    def is_placeholder(self) -> bool:
        """Whether this is what programs write when they are given no geometry: steps of 1 from the origin."""
        return self.unit == "mm" and np.array_equal(np.abs(self.affine), np.eye(4))

    @property
    def voxel_ml(self) -> float | None:
        """A voxel's volume, right under gantry tilt too. A picture or a lone slice has none."""
        if self.unit is None or self.axial_shape[0] == 1:
            return None
        return float(abs(np.linalg.det(self.axial_affine[:3, :3]))) / 1000

    def matches(self, other: Grid) -> bool:
        """Whether both put their voxels in the same places, to a tenth of a voxel, in any order of axes."""
        if self.axial_shape != other.axial_shape:
            return False
        if self.unit is None or other.unit is None:
            return True
        offset = self.offset_of(other)
        return offset is not None and not offset.any()

    def offset_of(self, part: Grid) -> np.ndarray | None:
        """Where the axial view of ``part`` starts in that of this grid, or None if their voxels do not coincide."""
        last = np.array(part.axial_shape) - 1
        corners = np.array([[*(corner * last), 1] for corner in np.ndindex(2, 2, 2)]).T
        moved = (np.linalg.solve(self.axial_affine, part.axial_affine @ corners) - corners)[:3].T
        offset = np.rint(moved[0]).astype(int)
        return offset if np.abs(moved - offset).max() < 0.1 else None
