"""From a scan to slices on the grid that the weights were trained on, and back."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np
import torch
from monai.transforms import Transform
from torch.nn import functional as F

from monai_lesionseg.errors import InputError
from monai_lesionseg.io.appearance import value_range
from monai_lesionseg.measure.body import body_box
from monai_lesionseg.transforms.load import Data

_CHUNK_PIXELS = 1 << 20  # Slices pass in chunks that stay in the processor's cache.


def _resize(planes: torch.Tensor, size: Sequence[int]) -> torch.Tensor:
    shrinks = any(new < old for new, old in zip(size, planes.shape[2:], strict=True))
    return F.interpolate(planes, tuple(size), mode="bilinear", antialias=shrinks)


def _resample(volume: np.ndarray, size: Sequence[int], window: Sequence[float]) -> torch.Tensor:
    """``(slices, rows, columns[, channels])`` to ``(channels, slices, *size)``, with ``window`` mapped to 0..1."""
    volume = volume.reshape(*volume.shape[:3], -1)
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


class ToWorkingGridd(Transform):
    """Resample each slice of ``scan`` into ``image``, ``(channels, slices, rows, columns)`` in 0..1.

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
        size: Sequence[int] | None,
        window: Sequence[float] | None,
        *,
        crop_to_body: bool,
        channels: int = 1,
        context_mm: float = 0,
        tile: bool = False,
    ) -> None:
        self.size, self.window, self.crop_to_body, self.channels, self.tile = size, window, crop_to_body, channels, tile
        self.context_mm = context_mm if channels == 3 else 0

    def __call__(self, data: Data) -> Data:
        scan, voxels = data["scan"], data["scan"].voxels
        rows, columns = body_box(voxels) if self.crop_to_body else (slice(0, n) for n in voxels.shape[1:3])
        window = self.window or value_range(voxels)
        if window[0] == window[1]:
            raise InputError(f"{scan.source}: the image is blank.")
        part = voxels[:, rows, columns]
        image = _resample(part, part.shape[1:3] if self.tile or not self.size else self.size, window)
        if self.tile and self.size and tuple(self.size) != image.shape[2:]:
            doubt = "It was tiled at its own resolution, but the weights were trained on images resized to {} x {}."
            scan = replace(scan, warnings=(*scan.warnings, f"{doubt.format(*self.size)} Do not trust the figures."))
        if self.context_mm:
            image = _with_neighbours(image[0], max(1, round(self.context_mm / scan.grid.spacing[0])))
        elif len(image) != self.channels:
            image = image.mean(dim=0, keepdim=True).expand(self.channels, -1, -1, -1)
        return data | {"scan": scan, "image": image, "box": (rows, columns)}


class ToTrainingSlicesd(Transform):
    """Put ``truth`` on the working grid as ``label``, -1 for an unlabelled region, and drop the rest."""

    def __init__(self, regions: Sequence[str]) -> None:
        self.regions = list(regions)

    def __call__(self, data: Data) -> Data:
        image, (rows, columns) = data["image"], data["box"]
        label = torch.full((len(self.regions), *image.shape[1:]), -1, dtype=torch.half)
        for name, region in data["truth"].items():
            label[self.regions.index(name)] = _resample(region[:, rows, columns], image.shape[2:], (0, 1))[0]
        patient = data.get("patient") or str(data["scan"].source)
        return {"image": image, "label": label, "patient": patient, "weight": data.get("weight", 1.0)}


class FromWorkingGridd(Transform):
    """Turn the logits in ``pred`` into ``mask`` on the scan's own grid, with the value n for the nth region.

    Logits are interpolated, not labels, so edges are as smooth as the scan's grid allows. An item's
    ``outer_region`` replaces the first region.

    Args:
        nested: a region counts only within the one before. Otherwise the highest positive logit wins.
    """

    def __init__(self, *, nested: bool) -> None:
        self.nested = nested

    def __call__(self, data: Data) -> Data:
        logits = data["pred"].reshape(data["pred"].shape[-4:]).cpu()
        rows, columns = data["box"]
        given = data.get("outer_region")
        mask = np.zeros(data["scan"].voxels.shape[:3], np.uint8) if given is None else np.minimum(given, 1)
        for z, plane in enumerate(mask[:, rows, columns]):
            planes = logits[:, z].float()
            if not self.nested:
                best = np.float32(0)
                for value, logit in enumerate(planes, start=1):
                    resized = _resize(logit[None, None], plane.shape)[0, 0].numpy()
                    plane[resized > best] = value
                    best = np.maximum(resized, best, out=resized)
                continue
            for value in range(given is not None, len(planes)):
                if planes[value].max() <= 0:
                    break
                plane += (_resize(planes[None, value : value + 1], plane.shape)[0, 0].numpy() > 0) & (plane == value)
        return data | {"mask": mask}
