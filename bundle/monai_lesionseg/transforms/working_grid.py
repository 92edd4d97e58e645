"""From a scan to the grid that the weights were trained on, and back.

The way back follows the affine, so a stock transform may move, flip or resample the image in between. MONAI's
resampling does that. A plain resize of each slice, which is all that the shipped tasks need, is done here in a
fraction of its time and memory.
"""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np
import torch
from monai.config import KeysCollection
from monai.data import MetaTensor
from monai.transforms import MapTransform, SpatialResample
from torch.nn import functional as F

from monai_lesionseg.errors import InputError
from monai_lesionseg.io.appearance import value_range
from monai_lesionseg.io.readers import read_mask
from monai_lesionseg.io.region_names import LUNG_NAMES
from monai_lesionseg.measure.body import body_box
from monai_lesionseg.measure.regions import Regions
from monai_lesionseg.transforms.tensors import Data, on_scan_grid

_CHUNK_PIXELS = 1 << 20  # Slices pass in chunks that stay in the processor's cache.
_OUTSIDE_LOGIT = -8
_UNKNOWN = -16  # So far below 0 that a pixel stays unknown when augmentation blends it with a labelled one.


class ToWorkingGridd(MapTransform):
    """Resize each slice, and map its values to the range from 0 to 1.

    Args:
        size: rows and columns of the working grid, or None for the scan's own.
        window: the values that become 0 and 1, or None for the scan's own range.
        crop_to_body: the grid spans the body instead of the field of view, so that anatomy has the same size
            whatever the scanner, the patient, or the spacing that a file claims.
        channels: the network's input channels. A grey image fills them all.
        context_mm: with three channels, the first and last are instead the slices about this far below and above.
        tile: keep the scan's own resolution even though the weights have a working grid.
    """

    def __init__(
        self,
        keys: KeysCollection = "image",
        *,
        size: Sequence[int] | None,
        window: Sequence[float] | None,
        crop_to_body: bool,
        channels: int = 1,
        context_mm: float = 0,
        tile: bool = False,
    ) -> None:
        super().__init__(keys)
        self.size, self.window, self.crop_to_body, self.channels, self.tile = size, window, crop_to_body, channels, tile
        self.context_mm = context_mm if channels == 3 else 0

    def __call__(self, data: Data) -> Data:
        (key,), scan = self.keys, data["scan"]
        voxels, affine = np.moveaxis(data[key].as_tensor().numpy(), 0, -1), data[key].affine.numpy()
        rows, columns = body_box(voxels[..., 0]) if self.crop_to_body else (slice(0, n) for n in voxels.shape[1:3])
        window = self.window or value_range(voxels)
        if window[0] == window[1]:
            raise InputError(f"{scan.source}: the image is blank.")
        part = voxels[:, rows, columns]
        size = part.shape[1:3] if self.tile or not self.size else self.size
        if self.size and tuple(self.size) != tuple(size):
            doubt = "It was tiled at its own resolution, but the weights were trained on images resized to {} x {}."
            scan = replace(scan, warnings=(*scan.warnings, f"{doubt.format(*self.size)} Do not trust the figures."))

        image = _resize_slices(part, size, window)
        if self.context_mm:
            image = _with_neighbours(image[0], max(1, round(self.context_mm / np.linalg.norm(affine[:3, 0]))))
        elif len(image) != self.channels:
            image = image.mean(dim=0, keepdim=True).expand(self.channels, -1, -1, -1)
        return data | {"scan": scan, key: MetaTensor(image, torch.tensor(affine @ _from_box(rows, columns, size)))}


class LabelToImageGridd(MapTransform):
    """Put a label on whichever grid preprocessing has left ``image`` on. It stays negative where it is not known."""

    def __init__(self, keys: KeysCollection = "label") -> None:
        super().__init__(keys)

    def __call__(self, data: Data) -> Data:
        (key,), image = self.keys, data["image"]
        states = np.concatenate([data[key].as_tensor().numpy() == state for state in (1, -1)])
        if box := _box_of(image, data["scan"].grid.axial_affine, states.shape[1:]):
            shares = _resize_slices(np.moveaxis(states, 0, -1)[:, *box], image.shape[2:], (0, 1))
        else:
            shares = _resample(on_scan_grid(states, data["scan"]), image.affine, image.shape[1:]).half()
        inside, unknown = shares.chunk(2)
        return data | {key: MetaTensor(inside.masked_fill(unknown > 0.5, _UNKNOWN), image.affine)}


class FromWorkingGridd(MapTransform):
    """Turn logits into a mask on the scan's own grid, with the value n for the nth region.

    A region counts only within its outer one. Among regions side by side, the highest positive logit wins. Logits are
    interpolated, not labels, so edges are as smooth as the scan's grid allows. An item's ``lung_mask``, a path,
    replaces the first region.
    """

    def __init__(self, regions: Regions, keys: KeysCollection = "pred") -> None:
        super().__init__(keys)
        self.regions = regions

    def __call__(self, data: Data) -> Data:
        (key,), scan = self.keys, data["scan"]
        shape, affine, given = scan.voxels.shape[:3], scan.grid.axial_affine, data.get("lung_mask")
        mask = np.minimum(read_mask(given, scan, range(1, 6), LUNG_NAMES), 1) if given else np.zeros(shape, np.uint8)
        if box := _box_of(data[key], affine, shape):
            logits = data[key].as_tensor().cpu()
        else:
            box = slice(None), slice(None)
            logits = _resample(data[key] - _OUTSIDE_LOGIT, torch.tensor(affine), shape).cpu() + _OUTSIDE_LOGIT
        for z, plane in enumerate(mask[:, *box]):
            self._label_within(1 if given else 0, plane, logits[:, z].float())
        return data | {key: on_scan_grid(mask[None], scan)}

    def _label_within(self, outer: int, plane: np.ndarray, logits: torch.Tensor) -> None:
        """Give the pixels of ``plane`` that have the value ``outer`` the values of the regions within it."""
        if inner := [value for value in self.regions.children_of(outer) if logits[value - 1].max() > 0]:
            free, best = plane == outer, np.float32(0)
            for value in inner:
                logit = _resize(logits[None, value - 1 : value], plane.shape)[0, 0].numpy()
                np.copyto(plane, value, where=free & (logit > best))
                best = np.maximum(logit, best, out=logit) if value != inner[-1] else best
            for value in inner:
                self._label_within(value, plane, logits)


def _from_box(rows: slice, columns: slice, size: Sequence[int]) -> np.ndarray:
    """The affine from the voxels of a box that was resized to ``size``, to those of the volume that it was cut from."""
    steps = np.array([1, (rows.stop - rows.start) / size[0], (columns.stop - columns.start) / size[1]])
    matrix = np.diag([*steps, 1])
    matrix[:3, 3] = (0, rows.start, columns.start) + (steps - 1) / 2
    return matrix


def _box_of(tensor: MetaTensor, affine: np.ndarray, shape: Sequence[int]) -> tuple[slice, slice] | None:
    """The rows and columns of a volume of which ``tensor`` is a plain resize, or None if it is anything else."""
    matrix, size = np.linalg.solve(affine, tensor.affine.numpy()), tensor.shape[1:]
    starts, stops = (
        np.rint(matrix @ [*edge, 1] + 0.5).astype(int)[:3] for edge in ([-0.5] * 3, np.subtract(size, 0.5))
    )
    rows, columns = slice(starts[1], stops[1]), slice(starts[2], stops[2])
    fits = size[0] == shape[0] and (starts >= 0).all() and (starts < stops).all() and (stops <= shape).all()
    return (rows, columns) if fits and np.allclose(matrix, _from_box(rows, columns, size[1:]), atol=1e-3) else None


def _resample(tensor: MetaTensor, affine: torch.Tensor, shape: Sequence[int]) -> torch.Tensor:
    """``tensor`` on any other grid, with 0 wherever that reaches beyond it."""
    values, covered = (
        SpatialResample(padding_mode=padding, dtype=np.float32)(own, affine, tuple(shape)).as_subclass(torch.Tensor)
        for own, padding in ((tensor.float(), "border"), (torch.ones_like(tensor[:1]).float(), "zeros"))
    )
    return values * (covered > 0.1)


def _resize(planes: torch.Tensor, size: Sequence[int]) -> torch.Tensor:
    shrinks = any(new < old for new, old in zip(size, planes.shape[2:], strict=True))
    return F.interpolate(planes, tuple(size), mode="bilinear", antialias=shrinks)


def _resize_slices(volume: np.ndarray, size: Sequence[int], window: Sequence[float]) -> torch.Tensor:
    """``(slices, rows, columns, channels)`` to ``(channels, slices, *size)``, with ``window`` mapped to 0..1."""
    result = torch.empty((volume.shape[3], len(volume), *size), dtype=torch.half)
    step = max(1, _CHUNK_PIXELS // volume[0].size)
    for start in range(0, len(volume), step):
        planes = volume[start : start + step]
        if planes.dtype == np.uint8 and planes[0].size > _CHUNK_PIXELS:  # A photograph is too large for floats.
            planes = _resize(torch.from_numpy(planes.copy()).permute(0, 3, 1, 2), size).permute(0, 2, 3, 1).numpy()
        clipped = torch.from_numpy(planes.astype(np.float32, order="C")).clamp_(*window)
        small = _resize(clipped.permute(3, 0, 1, 2).contiguous(), size)
        result[:, start : start + step] = small.sub_(window[0]).div_(window[1] - window[0])
    return result


def _with_neighbours(grey: torch.Tensor, distance: int) -> torch.Tensor:
    """Three channels, as views of one array: the slice ``distance`` below, the slice, and the one above.

    The first and last slices stand in for those beyond them.
    """
    count = len(grey)
    distance = min(distance, count)
    padded = grey[torch.arange(-distance, count + distance).clamp(0, count - 1)]
    return padded.unfold(0, count, distance).permute(0, 3, 1, 2)
