"""From a scan to the grid that the weights were trained on, and back.

The way back follows the affine, so a stock transform may move, flip or resample the image in between.
"""

import functools
from collections.abc import Sequence
from dataclasses import replace

import numpy as np
import torch
from monai.config import KeysCollection
from monai.data import MetaTensor
from monai.transforms import MapTransform

from monai_lesionseg.errors import InputError
from monai_lesionseg.io.appearance import value_range
from monai_lesionseg.io.readers import read_mask
from monai_lesionseg.io.region_names import LUNG_NAMES
from monai_lesionseg.measure.body import body_box
from monai_lesionseg.measure.regions import Regions
from monai_lesionseg.transforms.resizing import affine_of, box_of, resample, resize, resize_slices, spaced_slices
from monai_lesionseg.transforms.tensors import Data, on_scan_grid

_OUTSIDE_LOGIT = -8
_UNKNOWN = -16  # So far below 0 that a pixel stays unknown when augmentation blends it with a labelled one.


class ToWorkingGridd(MapTransform):
    """Resize each slice, and map its values to the range from 0 to 1.

    The work is done on the item's ``working_device``, if it names one.

    Args:
        size: rows and columns of the working grid, or None for the scan's own.
        window: the values that become 0 and 1, or None for the scan's own range.
        crop_to_body: the grid spans the body instead of the field of view, so that anatomy has the same size
            whatever the scanner, the patient, or the spacing that a file claims.
        channels: the network's input channels. A grey image fills them all.
        context_mm: with three channels, the first and last are instead the slices about this far below and above.
            The scan's own first and last slices stand in for those beyond them.
        max_step_mm: of thin slices, take only every second, third or further one, as long as they stay this close.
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
        max_step_mm: float = 0,
        tile: bool = False,
    ) -> None:
        super().__init__(keys)
        self.size, self.window, self.crop_to_body, self.channels, self.tile = size, window, crop_to_body, channels, tile
        self.context_mm, self.max_step_mm = context_mm if channels == 3 else 0, max_step_mm

    def __call__(self, data: Data) -> Data:
        (key,), scan = self.keys, data["scan"]
        volume, affine = data[key].as_tensor(), data[key].affine.numpy()
        voxels = np.moveaxis(volume.cpu().numpy(), 0, -1)
        rows, columns = body_box(voxels[..., 0]) if self.crop_to_body else (slice(0, n) for n in voxels.shape[1:3])
        window = self.window or value_range(voxels)
        if window[0] == window[1]:
            raise InputError(f"{scan.source}: the image is blank.")
        slice_mm = float(np.linalg.norm(affine[:3, 0]))
        step = int(np.clip(1.001 * self.max_step_mm / slice_mm, 1, len(voxels)))  # Headers round their spacing.
        box = spaced_slices(len(voxels), step), rows, columns
        part, kept = volume[:, :, rows, columns], np.arange(len(voxels))[box[0]]
        size = part.shape[2:] if self.tile or not self.size else self.size
        if self.size and tuple(self.size) != tuple(size):
            doubt = "It was tiled at its own resolution, but the weights were trained on images resized to {} x {}."
            scan = replace(scan, warnings=(*scan.warnings, f"{doubt.format(*self.size)} Do not trust the figures."))

        device = torch.device(data.get("working_device", volume.device))
        if self.context_mm:
            numbers, shift = _with_neighbours(kept, step, max(1, round(self.context_mm / slice_mm)))
            planes = resize_slices(part, numbers.clip(0, len(voxels) - 1), size, window, device)
            image = planes[0].unfold(0, len(kept), shift).permute(0, 3, 1, 2)
        elif len(image := resize_slices(part, kept, size, window, device)) != self.channels:
            image = image.mean(dim=0, keepdim=True).expand(self.channels, -1, -1, -1)
        return data | {"scan": scan, key: MetaTensor(image, torch.tensor(affine @ affine_of(box, size)))}


class LabelToImageGridd(MapTransform):
    """Put a label on whichever grid preprocessing has left ``image`` on. It stays negative where it is not known."""

    def __init__(self, keys: KeysCollection = "label") -> None:
        super().__init__(keys)

    def __call__(self, data: Data) -> Data:
        (key,), image = self.keys, data["image"]
        states = np.concatenate([data[key].as_tensor().numpy() == state for state in (1, -1)])
        if box := box_of(image, data["scan"].grid.axial_affine, states.shape[1:]):
            part, kept = torch.from_numpy(states)[:, :, *box[1:]], np.arange(states.shape[1])[box[0]]
            shares = resize_slices(part, kept, image.shape[2:], (0, 1), image.device)
        else:
            shares = resample(on_scan_grid(states, data["scan"]), image.affine, image.shape[1:]).half()
        inside, unknown = shares.chunk(2)
        return data | {key: MetaTensor(inside.masked_fill(unknown > 0.5, _UNKNOWN), image.affine)}


class FromWorkingGridd(MapTransform):
    """Turn logits into a mask on the scan's own grid, with the value n for the nth region.

    A region counts only within its outer one. Among regions side by side, the highest positive logit wins. Logits are
    interpolated, not labels, so edges are as smooth as the scan's grid allows. An item's ``lung_mask``, a path,
    replaces the first region. The work is done on the device of the logits, and the mask is on the CPU.
    """

    def __init__(self, regions: Regions, keys: KeysCollection = "pred") -> None:
        super().__init__(keys)
        self.regions = regions

    def __call__(self, data: Data) -> Data:
        (key,), scan = self.keys, data["scan"]
        shape, affine, given = scan.voxels.shape[:3], scan.grid.axial_affine, data.get("lung_mask")
        if box := box_of(data[key], affine, shape):
            logits = data[key].as_tensor()
        else:
            box = spaced_slices(shape[0], 1), slice(None), slice(None)
            logits = resample(data[key] - _OUTSIDE_LOGIT, torch.tensor(affine), shape) + _OUTSIDE_LOGIT
        start = np.minimum(read_mask(given, scan, range(1, 6), LUNG_NAMES), 1) if given else np.zeros(shape, np.uint8)
        mask = torch.from_numpy(start).to(logits.device)
        planes = mask[:, *box[1:]]
        enlarged = _EnlargedLogits(logits, box[0], planes.shape[1:])
        for z, plane in enumerate(planes):
            self._label_within(1 if given else 0, plane, plane == 1 if given else None, enlarged, z)
        return data | {key: on_scan_grid(mask.cpu().numpy()[None], scan)}

    def _label_within(
        self, outer: int, plane: torch.Tensor, free: torch.Tensor | None, logits: _EnlargedLogits, z: int
    ) -> None:
        """Give the ``free`` pixels of a slice, which have the value ``outer``, the values of the regions within it."""
        inner = {v: own for v in self.regions.children_of(outer) if (own := logits.at(v - 1, z)) is not None}
        if not inner:
            return
        best = functools.reduce(torch.maximum, inner.values())
        free = best > 0 if free is None else (best > 0) & free
        for value, own in inner.items():
            wins = free
            if len(inner) > 1:
                wins = free & (own == best)
                free = free & ~wins
            plane.add_(wins.view(torch.uint8), alpha=value - outer)
            self._label_within(value, plane, wins, logits, z)


class _EnlargedLogits:
    """The logits for each slice of a scan, from those of its ``slices``. Ask for them in order."""

    def __init__(self, logits: torch.Tensor, slices: slice, size: Sequence[int]) -> None:
        self.slices, self.last = slices, logits.shape[1] - 1
        self.has_positive = (logits.amax(dim=(2, 3)) > 0).tolist()

        @functools.lru_cache(maxsize=3 * len(logits))
        def resized(channel: int, index: int) -> torch.Tensor:
            return resize(logits[channel, index, None, None].float(), size)[0, 0]

        self.resized = resized

    def at(self, channel: int, z: int) -> torch.Tensor | None:
        """A region's logits in a slice of the scan, or None if none of them is positive."""
        below, beyond = divmod(max(0, z - self.slices.start), self.slices.step)
        above = min(below + (beyond > 0), self.last)
        if not (self.has_positive[channel][below] or self.has_positive[channel][above]):
            return None
        if below == above:
            return self.resized(channel, below)
        return self.resized(channel, below).lerp(self.resized(channel, above), beyond / self.slices.step)


def _with_neighbours(kept: np.ndarray, step: int, distance: int) -> tuple[np.ndarray, int]:
    """One row of slice numbers that holds those ``distance`` below the kept ones, the kept ones, and those above.

    Each of the three starts a shift after the last. Where neighbours are kept slices too, they overlap.
    """
    shift = len(kept) if distance % step else min(distance // step, len(kept))
    return np.concatenate([kept[:shift] - distance, kept, kept[-shift:] + distance]), shift
