"""Estimate the lobes from the shape of the lungs, which also works where disease hides the fissures."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Self

import numpy as np
import torch
from torch.nn import functional as F

from monai_lesionseg.measure.boxes import bounding_box
from monai_lesionseg.measure.coverage import cut_ends
from monai_lesionseg.measure.sides import in_right_lung

Network = Callable[[torch.Tensor, torch.Tensor], torch.Tensor]

VIEW_SIZE = (48, 48, 32)
"""The cells that the network sees of a lung: from feet to head, front to back, and ribs to mediastinum."""

MIN_SIDE_SHARE = 0.2
"""A lung with less of the volume of both has lost too much to tell its lobes from its shape."""

_VIEW_REACH = 2.6  # Standard deviations of the lung's voxels, from its centre to each face of the view.
_CELL_MM = 4


@dataclass(frozen=True, eq=False)
class LungShape:
    """One lung on a coarse grid, and where the network's view of it lies.

    Attributes:
        share: ``(1, 1, slices, rows, columns)``, how much of each cell is lung.
        frame: ``(4, 4)``, from the view to that grid, both in the coordinates of torch's ``grid_sample``.
    """

    share: torch.Tensor
    frame: torch.Tensor
    is_right: bool

    @classmethod
    def of(cls, share: torch.Tensor, axes: np.ndarray, *, is_right: bool) -> Self:
        """Centre the view on the lung, and scale it to the lung's spread along the axes of the body.

        Args:
            axes: ``(3, 3)``, whose columns are the steps in RAS between slices, rows and columns of ``share``.
        """
        size, cells = np.array(share.shape[2:]), share[0, 0].numpy()
        indices = np.array(np.nonzero(cells))
        weights = cells[tuple(indices)]
        centre = np.average(indices, axis=1, weights=weights)
        covariance = axes @ np.cov(indices, aweights=weights) @ axes.T
        reach = _VIEW_REACH * np.sqrt(covariance.diagonal()) * (-1 if is_right else 1, -1, 1)
        frame = np.eye(4)
        frame[:3, :3] = (2 / size[:, None] * np.linalg.solve(axes, np.diag(reach)))[::-1]
        frame[:3, 3] = ((2 * centre + 1) / size - 1)[::-1]
        return cls(share, torch.from_numpy(frame).float(), is_right)

    def view(self) -> torch.Tensor:
        points = F.affine_grid(self.frame[None, :3], [1, 1, *VIEW_SIZE], align_corners=True)
        return F.grid_sample(self.share, points, align_corners=False)

    def fissure_heights(self, logits: torch.Tensor) -> torch.Tensor:
        """``(2, rows, columns)``: how many cells lie below each fissure, given the network's logits for the view.

        A fissure crosses each column of cells once, so no lobe gets an island. Each height is scored by the logits
        of the lung below it, and the result is the mean height by those scores.
        """
        slices, rows, columns = self.share.shape[2:]
        # The fissures are smooth, so every other row and column is enough.
        share = F.interpolate(self.share, (slices, rows // 2 + 1, columns // 2 + 1), mode="nearest-exact")
        points = F.affine_grid(self.frame.inverse()[None, :3], list(share.shape), align_corners=False)
        logits = F.grid_sample(logits[None], points, padding_mode="border", align_corners=False)
        scores = F.pad((logits * (share + 0.05)).cumsum(dim=2), (0, 0, 0, 0, 1, 0))
        heights = ((2 * scores).softmax(dim=2) * torch.arange(slices + 1).view(-1, 1, 1)).sum(dim=2)
        return F.interpolate(heights, (rows, columns), mode="bilinear")[0]


def coarsen(lung: np.ndarray, steps: np.ndarray) -> tuple[torch.Tensor, np.ndarray]:
    """The share of a bool volume in cells of about 4 mm, and how many voxels a cell spans along each axis."""
    span = np.rint(_CELL_MM / steps).clip(min=1).astype(int)
    padded = F.pad(torch.from_numpy(lung), [n for extra in (-np.array(lung.shape) % span)[::-1] for n in (0, extra)])
    return F.avg_pool3d(padded[None, None].float(), span.tolist()), span


def why_no_lobes(hu: np.ndarray, mask: np.ndarray, boundary: np.ndarray) -> str | None:
    """Why the lobes of this chest mask cannot be estimated, as a sentence, or None if they can."""
    if len(mask) == 1:
        return "Lobes are estimated from the shape of the whole lungs, and this is a single slice."
    if ends := cut_ends(hu, mask):
        return (
            "Lobes are estimated from the shape of the whole lungs, and the scan cuts them off at the "
            f"{' and the '.join(ends)}."
        )
    sample = mask[:, ::8, ::8].copy()
    right = in_right_lung(sample, boundary[:, ::8], slice(0, mask.shape[2], 8))
    right_share = int(np.count_nonzero(right)) / max(1, int(np.count_nonzero(sample)))
    if min(np.count_nonzero((side & (sample > 0)).any(axis=(1, 2))) for side in (right, ~right)) == 1:
        return "Lobes are estimated from the shape of the whole lungs, and one of these lies in a single slice."
    for name, share in (("left", 1 - right_share), ("right", right_share)):
        if share < MIN_SIDE_SHARE:
            return f"Lobes are estimated from the shape of both lungs, and all or most of the {name} lung is missing."
    return None


@torch.inference_mode()
def estimate_lobes(mask: np.ndarray, boundary: np.ndarray, affine: np.ndarray, network: Network) -> np.ndarray:
    """The lobe of each lung voxel of a chest mask, numbered from 1 in the order of ``LOBES``.

    Args:
        mask: one for which :func:`why_no_lobes` gives no reason.
        boundary: the dividing columns, which give infection its side.
        affine: from the axial view to RAS in mm.
        network: a trained ``LobeNet`` in evaluation mode.
    """
    slices, rows, columns = box = bounding_box(mask)
    steps = np.linalg.norm(affine[:3, :3], axis=0)
    stride = np.rint(_CELL_MM / 2 / steps).clip(min=1).astype(int)  # Two samples across a cell are enough.
    sampled = tuple(slice(side.start, side.stop, step) for side, step in zip(box, stride, strict=True))
    sample = np.ascontiguousarray(mask[sampled])
    right = in_right_lung(sample, boundary[sampled[:2]], sampled[2])

    shapes = []
    for lung, is_right in (((sample > 0) & ~right, False), (right, True)):
        share, span = coarsen(lung, steps * stride)
        shapes.append(LungShape.of(share, affine[:3, :3] * stride * span, is_right=is_right))
    logits = network(torch.cat([shape.view() for shape in shapes]), torch.tensor([False, True]))
    coarse = torch.cat([shape.fissure_heights(own) for shape, own in zip(shapes, logits, strict=True)])

    cell = stride * span
    heights = F.interpolate(coarse[None], scale_factor=cell[1:].tolist(), mode="bilinear")[0].numpy()
    # A cell's samples start at its first voxel, which moves its middle down by (stride - 1) / 2.
    heights = heights[:, : rows.stop - rows.start, : columns.stop - columns.start] * cell[0] - (stride[0] - 1) / 2
    left_oblique, _, right_oblique, horizontal = np.rint(heights + slices.start).astype(np.int16)
    horizontal = np.maximum(horizontal, right_oblique)

    lobe_map = np.zeros(mask.shape, np.uint8)
    for z in range(slices.start, slices.stop):
        plane = np.ascontiguousarray(mask[z, rows, columns])
        on_right = in_right_lung(plane, boundary[z, rows], columns)
        left_lobe = np.uint8(1) + (z < left_oblique)
        right_lobe = np.uint8(3) + (z < horizontal) + (z < right_oblique)
        lobe_map[z, rows, columns] = right_lobe * on_right + left_lobe * ((plane > 0) & ~on_right)
    return lobe_map
