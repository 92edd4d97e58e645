"""Move volumes between a scan's grid and a working grid.

MONAI's resampling can follow any affine. Picking slices and resizing a box of each, which is all that the shipped
tasks need, is done here in a fraction of its time and memory.
"""

from collections.abc import Sequence

import numpy as np
import torch
from monai.data import MetaTensor
from monai.transforms import SpatialResample
from torch.nn import functional as F

type Box = tuple[slice, slice, slice]
"""Evenly spaced slices that span a volume, and a range of its rows and of its columns."""

_CPU_CHUNK_PIXELS = 1 << 20  # Slices pass in chunks that stay in the processor's cache.
_GPU_CHUNK_PIXELS = 1 << 24


def spaced_slices(count: int, step: int) -> slice:
    """Every nth of a volume's slices, placed so that as few are left over at one end as at the other."""
    return slice((count - 1) % step // 2, count, step)


def affine_of(box: Box, size: Sequence[int]) -> np.ndarray:
    """The affine from the voxels of a box whose slices were resized to ``size``, to those of its volume."""
    slices, rows, columns = box
    scales = np.array([rows.stop - rows.start, columns.stop - columns.start]) / size
    matrix = np.diag([slices.step, *scales, 1])
    matrix[:3, 3] = slices.start, *((rows.start, columns.start) + (scales - 1) / 2)
    return matrix


def box_of(tensor: MetaTensor, affine: np.ndarray, shape: Sequence[int]) -> Box | None:
    """The box of a volume of which ``tensor`` is a plain resize, or None if it is anything else."""
    matrix, size = np.linalg.solve(affine, tensor.affine.numpy()), tensor.shape[1:]
    starts, stops = (
        np.rint(matrix @ [*edge, 1] + 0.5).astype(int)[1:3] for edge in ([-0.5] * 3, np.subtract(size, 0.5))
    )
    slices = spaced_slices(shape[0], max(1, round(matrix[0, 0])))
    box = slices, slice(starts[0], stops[0]), slice(starts[1], stops[1])
    lies_within = (starts >= 0).all() and (starts < stops).all() and (stops <= shape[1:]).all()
    fits = lies_within and size[0] == len(range(shape[0])[slices])
    return box if fits and np.allclose(matrix, affine_of(box, size[1:]), atol=1e-3) else None


def resample(tensor: MetaTensor, affine: torch.Tensor, shape: Sequence[int]) -> torch.Tensor:
    """``tensor`` on any other grid, with 0 wherever that reaches beyond it."""
    values, covered = (
        SpatialResample(padding_mode=padding, dtype=np.float32)(own, affine, tuple(shape)).as_subclass(torch.Tensor)
        for own, padding in ((tensor.float(), "border"), (torch.ones_like(tensor[:1]).float(), "zeros"))
    )
    return values * (covered > 0.1)


def resize(planes: torch.Tensor, size: Sequence[int]) -> torch.Tensor:
    """Resize the last two of four axes."""
    shrinks = any(new < old for new, old in zip(size, planes.shape[2:], strict=True))
    return F.interpolate(planes, tuple(size), mode="bilinear", antialias=shrinks)


def resize_slices(
    volume: torch.Tensor, numbers: np.ndarray, size: Sequence[int], window: Sequence[float], device: torch.device
) -> torch.Tensor:
    """``(channels, numbers, *size)`` in half precision on ``device``, with ``window`` mapped to the range 0 to 1."""
    result = torch.empty((len(volume), len(numbers), *size), dtype=torch.half, device=device)
    pixels, (low, high) = volume[:, 0].numel(), window
    count = max(1, (_CPU_CHUNK_PIXELS if device.type == "cpu" else _GPU_CHUNK_PIXELS) // pixels)
    for start in range(0, len(numbers), count):
        picked = [volume[:, z, None] for z in numbers[start : start + count].tolist()]
        planes = torch.cat(picked, dim=1) if picked[1:] else picked[0]
        if planes.dtype == torch.uint8 and pixels > _CPU_CHUNK_PIXELS:  # A photograph is too large for floats.
            planes = resize(planes.cpu().transpose(0, 1), size).transpose(0, 1)
        values = planes.to(device).to(torch.float, copy=True, memory_format=torch.contiguous_format)
        result[:, start : start + count] = resize(values.clamp_(low, high), size).sub_(low).div_(high - low)
    return result
