"""Align the lungs of two scans of one patient.

An affine step matches the outlines of the lungs. Demons then match the outlines and the vessels inside them together.
Infection is hidden from all steps, so that a lesion that grew or shrank is not deformed back into its old shape.

SimpleITK gets each scan on its own axes, scaled to mm. Only the first guess uses the directions in the headers.
"""

import math
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Self

import numpy as np
import SimpleITK as sitk
from scipy import ndimage

from monai_lesionseg.measure.boxes import bounding_box
from monai_lesionseg.measure.metrics import dice
from monai_lesionseg.measure.sides import INFECTION

MIN_SHAPE_DICE = 0.92
"""The overlap that the affine step alone must reach if the vessels do not match. Demons can match any two outlines."""

MIN_LUNG_DICE = 0.93
"""The overlap that the lungs must reach in the end."""

MAX_UNSEEN_SHARE = 0.03
"""How much of either scan's lung may lie outside the other scan."""

MIN_VESSEL_CORRELATION = 0.4
"""From this on, the vessels confirm the alignment. Those of two different patients reach about 0.2 by chance."""

_CELL_MM, _MARGIN_MM = 4.0, 24


@dataclass(frozen=True, eq=False)
class Lungs:
    """One scan in the axial view: its HU, its chest mask, and the affine from that view to RAS in mm."""

    hu: np.ndarray
    mask: np.ndarray
    affine: np.ndarray

    @property
    def spacing(self) -> np.ndarray:
        return np.linalg.norm(self.affine[:3, :3], axis=0)


@dataclass(frozen=True, eq=False)
class Deformation:
    """Where each voxel of the first scan lies in the second.

    Attributes:
        lattice: ``(slices, 3, rows, columns)``, indices into the second scan, at even steps from the first scan's
            first voxel to its last.
        shape: that of the first scan.
    """

    lattice: np.ndarray
    shape: tuple[int, ...]

    def positions(self, z: int, rows: slice = slice(None), columns: slice = slice(None)) -> np.ndarray:
        """``(3, rows, columns)``: the fractional indices into the second scan of one slice of the first."""
        by_slice, by_row, by_column = self._weights
        return by_row[rows] @ np.tensordot(by_slice[z], self.lattice, (0, 0)) @ by_column[columns].T

    @cached_property
    def _weights(self) -> list[np.ndarray]:
        """For each axis, ``(voxels, points)``: the weights that interpolate linearly between the lattice's points."""
        slices, _, rows, columns = self.lattice.shape
        return [
            (1 - abs(np.linspace(0, points - 1, voxels)[:, None] - np.arange(points))).clip(min=0).astype(np.float32)
            for points, voxels in zip((slices, rows, columns), self.shape, strict=True)
        ]

    def pull(self, volume: np.ndarray, slices: Sequence[int]) -> np.ndarray:
        """A volume of the second scan, deformed onto these slices of the first. Each voxel takes the nearest value."""
        return np.stack([nearest(volume, self.positions(z)) for z in slices])


@dataclass(frozen=True, eq=False)
class Alignment:
    """A ``deformation``, or the ``reason`` that there is none, and the evidence for either."""

    deformation: Deformation | None = None
    reason: str | None = None
    lung_dice: float | None = None
    vessel_correlation: float | None = None


def nearest(volume: np.ndarray, positions: np.ndarray) -> np.ndarray:
    """The values of a volume nearest to ``(3, ...)`` fractional indices."""
    index = np.ravel_multi_index(tuple((positions + 0.5).astype(np.intp)), volume.shape, mode="clip")
    return volume.take(index)


def align(before: Lungs, after: Lungs) -> Alignment:
    """Deform the lungs of ``after`` onto those of ``before``, unless that cannot be done well."""
    for scan in (before, after):
        slices = bounding_box(scan.mask)[0]
        if (slices.stop - 1 - slices.start) * scan.spacing[0] < 50:
            return Alignment(reason="A scan shows less than 5 cm of the lungs' height, which is too little to align.")
    first, second = _Coarse.of(before), _Coarse.of(after)
    try:
        affine = _match_pose(first, second)
    except RuntimeError:  # ITK's way to say that the images have moved apart.
        return Alignment(reason="The lungs of the two scans have too little in common to be aligned.")
    shape_dice = _dice(first.lung, _resample(second.lung, first.lung, affine))
    unseen = max(first.share_outside(after, affine), second.share_outside(before, affine.GetInverse()))
    if unseen > MAX_UNSEEN_SHARE:
        return Alignment(reason=f"{unseen:.0%} of the lung in one scan lies outside what the other scan shows.")

    transform = _match_vessels(first, second, affine)
    correlation = _correlation(*_shared_vessels(first, second, transform))
    if not (confirmed := correlation >= MIN_VESSEL_CORRELATION):
        transform = _match_outlines(first, second, affine)

    lung_dice = _dice(first.lung, _resample(second.lung, first.lung, transform))
    if lung_dice < MIN_LUNG_DICE or not (confirmed or shape_dice >= MIN_SHAPE_DICE):
        reason = "The lungs differ too much to be aligned. Check both masks, and that this is one patient."
        return Alignment(None, reason, lung_dice, correlation)
    return Alignment(_as_deformation(transform, first.lung, before, after), None, lung_dice, correlation)


@dataclass(frozen=True, eq=False)
class _Coarse:
    """The surroundings of a scan's lungs, in cells of 4 mm.

    Attributes:
        lung, healthy: the share of each cell that is lung, and that is lung without infection.
        hu: each cell's mean density.
        directions: from the image's axes to RAS.
    """

    lung: sitk.Image
    healthy: sitk.Image
    hu: sitk.Image
    directions: np.ndarray

    @classmethod
    def of(cls, scan: Lungs) -> Self:
        margins = np.ceil(_MARGIN_MM / scan.spacing).astype(int)
        box = tuple(
            slice(max(0, side.start - margin), side.stop + margin)
            for side, margin in zip(bounding_box(scan.mask), margins, strict=True)
        )
        mask, start = scan.mask[box], np.array([side.start for side in box]) * scan.spacing
        extent = np.array(mask.shape) * scan.spacing
        size = np.rint(extent / _CELL_MM).astype(int).clip(min=4)
        cell = extent / size

        by_slice, by_row, by_column = map(_overlaps, mask.shape, size, strict=True)

        def average(planes: Iterable[np.ndarray]) -> np.ndarray:
            return np.tensordot(by_slice, [by_row.T @ plane.astype(np.float32) @ by_column for plane in planes], (0, 0))

        def image(cells: np.ndarray) -> sitk.Image:
            result = sitk.GetImageFromArray(cells.astype(np.float32))
            result.SetSpacing(cell[::-1].tolist())
            result.SetOrigin((start + (cell - scan.spacing) / 2)[::-1].tolist())
            return result

        lung = average(plane > 0 for plane in mask)
        healthy = ndimage.minimum_filter(lung - average(plane == INFECTION for plane in mask), 3) > 0.7
        directions = (scan.affine[:3, :3] / scan.spacing)[:, ::-1]
        return cls(image(ndimage.gaussian_filter(lung, 0.7)), image(healthy), image(average(scan.hu[box])), directions)

    @property
    def points(self) -> np.ndarray:
        """``(N, 3)``: where the cells of lung lie on the image's axes."""
        cells = np.argwhere(sitk.GetArrayViewFromImage(self.lung) > 0.3)[:, ::-1]
        return cells * self.lung.GetSpacing() + self.lung.GetOrigin()

    def share_outside(self, other: Lungs, affine: sitk.AffineTransform) -> float:
        """How much of this lung the affine takes beyond the edges of the other scan."""
        matrix, offset = np.reshape(affine.GetMatrix(), (3, 3)), affine.TransformPoint((0, 0, 0))
        indices = (self.points @ matrix.T + offset)[:, ::-1] / other.spacing
        return float(((indices < -0.5) | (indices > np.array(other.mask.shape) - 0.5)).any(axis=1).mean())


def _overlaps(voxels: int, cells: int) -> np.ndarray:
    """``(voxels, cells)``: the share of each cell that each voxel fills, where both divide the same length evenly."""
    voxel_edges, cell_edges = np.linspace(0, cells, voxels + 1)[:, None], np.arange(cells + 1)
    shares = np.minimum(voxel_edges[1:], cell_edges[1:]) - np.maximum(voxel_edges[:-1], cell_edges[:-1])
    return shares.clip(min=0).astype(np.float32)


def _match_pose(first: _Coarse, second: _Coarse) -> sitk.AffineTransform:
    """The affine from the first image to the second that best matches the lungs, starting from their centres."""
    centres = first.points.mean(axis=0), second.points.mean(axis=0)
    affine = sitk.AffineTransform(3)
    affine.SetCenter(centres[0].tolist())
    affine.SetTranslation((centres[1] - centres[0]).tolist())
    affine.SetMatrix(np.linalg.solve(second.directions, first.directions).ravel().tolist())
    method = sitk.ImageRegistrationMethod()
    method.SetMetricAsMeanSquares()
    method.SetInterpolator(sitk.sitkLinear)
    method.SetOptimizerAsRegularStepGradientDescent(4, 0.1, 60, 0.7, gradientMagnitudeTolerance=1e-8)
    method.SetOptimizerScales([60.0**2] * 9 + [1.0] * 3)  # The lungs reach about 60 mm from their centre on average.
    method.SetInitialTransform(affine)
    method.Execute(_shrink(first.lung, 3), _shrink(second.lung, 3))
    return affine


def _match_vessels(first: _Coarse, second: _Coarse, affine: sitk.Transform) -> sitk.Transform:
    """Refine an affine by the vessels and the outlines together, from coarse to fine.

    The outlines must not go first. They say nothing about movement along the chest wall, and demons would match them
    by a deformation that takes the vessels further apart than the later steps can bring them back.
    """
    transform = sitk.CompositeTransform([affine])
    for shrink, iterations in ((3, 30), (2, 30), (1.3, 15)):
        fixed, moved = _shared_vessels(first, second, transform)
        moved_lung = _resample(second.lung, first.lung, transform)
        transform.AddTransform(_demons(first.lung + fixed, moved_lung + moved, shrink, iterations))
    return transform


def _match_outlines(first: _Coarse, second: _Coarse, affine: sitk.Transform) -> sitk.Transform:
    """Refine an affine by the outlines of the lungs alone."""
    transform = sitk.CompositeTransform([affine])
    for shrink, iterations in ((3, 30), (1.5, 20)):
        transform.AddTransform(_demons(first.lung, _resample(second.lung, first.lung, transform), shrink, iterations))
    return transform


def _demons(fixed: sitk.Image, moving: sitk.Image, shrink: float, iterations: int) -> sitk.Transform:
    """A smooth deformation between two images on one grid, found on a grid that is ``shrink`` times as coarse."""
    demons = sitk.FastSymmetricForcesDemonsRegistrationFilter()
    demons.SetNumberOfIterations(iterations)
    demons.SetStandardDeviations(2.2)  # In cells. A field this smooth carries on through a hidden lesion.
    demons.SetMaximumUpdateStepLength(2)
    field = demons.Execute(_shrink(fixed, shrink), _shrink(moving, shrink))
    return sitk.DisplacementFieldTransform(field)


def _shrink(image: sitk.Image, factor: float) -> sitk.Image:
    blurred = _with_cells(image, ndimage.gaussian_filter(sitk.GetArrayViewFromImage(image), 0.4 * factor))
    size = np.ceil(np.divide(image.GetSize(), factor)).astype(int).clip(min=4)
    spacing = (np.array(image.GetSize()) - 1) * image.GetSpacing() / (size - 1)
    return sitk.Resample(blurred, size.tolist(), outputOrigin=image.GetOrigin(), outputSpacing=spacing.tolist())


def _resample(image: sitk.Image, grid: sitk.Image, transform: sitk.Transform) -> sitk.Image:
    return sitk.Resample(image, grid, transform, sitk.sitkLinear, useNearestNeighborExtrapolator=True)


def _shared_vessels(first: _Coarse, second: _Coarse, transform: sitk.Transform) -> tuple[sitk.Image, sitk.Image]:
    """On the first's grid, how much brighter each scan is than the lung around, where both show healthy lung.

    Demons would take any other difference for movement. So both are worked out on the very same cells, and each is
    scaled to a standard deviation of 1.
    """
    shared = sitk.GetArrayFromImage(first.healthy * _resample(second.healthy, first.lung, transform)) > 0.5
    nearby = ndimage.gaussian_filter(shared.astype(np.float32), 2) + 1e-6

    def vessels(image: sitk.Image) -> sitk.Image:
        hu = sitk.GetArrayViewFromImage(image)
        surroundings = ndimage.gaussian_filter(hu * shared, 2) / nearby
        cells = ndimage.gaussian_filter((hu - surroundings).clip(-150, 150) * shared, 0.5)
        return _with_cells(image, cells / max(1, math.sqrt((cells**2).sum() / max(1, shared.sum()))))

    return vessels(first.hu), vessels(_resample(second.hu, first.lung, transform))


def _with_cells(grid: sitk.Image, cells: np.ndarray) -> sitk.Image:
    image = sitk.GetImageFromArray(cells)
    image.CopyInformation(grid)
    return image


def _dice(first: sitk.Image, second: sitk.Image) -> float:
    return dice(*(sitk.GetArrayViewFromImage(image) > 0.5 for image in (first, second)))


def _correlation(first: sitk.Image, second: sitk.Image) -> float:
    a, b = (sitk.GetArrayViewFromImage(image) for image in (first, second))
    return float((a * b).sum() / max(1e-6, np.sqrt((a * a).sum() * (b * b).sum())))


def _as_deformation(transform: sitk.Transform, grid: sitk.Image, before: Lungs, after: Lungs) -> Deformation:
    """Sample the transform over the whole first scan. Away from the lungs, it goes on as at the edge of ``grid``."""
    field = sitk.TransformToDisplacementField(
        transform, sitk.sitkVectorFloat32, grid.GetSize(), grid.GetOrigin(), grid.GetSpacing()
    )
    extent = (np.array(before.mask.shape) - 1) * before.spacing
    size = np.ceil(extent / _CELL_MM).astype(int) + 1
    steps = extent / (size - 1)
    lattice = sitk.Resample(
        field, size[::-1].tolist(), outputSpacing=steps[::-1].tolist(), useNearestNeighborExtrapolator=True
    )
    places = np.moveaxis(np.indices(size), 0, -1) * steps + sitk.GetArrayViewFromImage(lattice)[..., ::-1]
    return Deformation(np.moveaxis(places / after.spacing, -1, 1).astype(np.float32, order="C"), before.mask.shape)
