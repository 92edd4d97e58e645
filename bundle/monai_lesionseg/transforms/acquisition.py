"""Augment batches of pictures with what differs between hospitals, devices and exports, and mix them."""

import math

import torch
from monai.config import KeysCollection
from torch.nn import functional as F

from monai_lesionseg.transforms.augment import Batch, RandBatch

_JPEG_BLOCK = 8


class RandProcessingBatch(RandBatch):
    """Vary the tone curve, the local contrast and the evenness of the exposure, as devices and their software do.

    Args:
        tone: how far the tone curve's slope may differ from 1. Up to 1, brighter stays brighter.
        detail: the largest gain in the contrast of fine and of coarse detail. A third as much may be lost.
        shading: the standard deviation of a smooth change of brightness across the picture, as a share.
    """

    def __init__(
        self,
        prob: float = 0.6,
        tone: float = 0.9,
        detail: float = 0.9,
        shading: float = 0.08,
        keys: KeysCollection = ("image", "label"),
    ) -> None:
        super().__init__(prob, keys=keys)
        self.tone, self.detail, self.shading = tone, detail, shading

    def __call__(self, batch: Batch) -> Batch:
        chosen = self.few(batch[self.image], self.prob)
        if not len(chosen):
            return batch
        image = batch[self.image][chosen].clamp(0, 1)
        for waves in (1, 2):
            height = self.uniform(image, -self.tone, self.tone) / (waves * math.pi)
            image = image.addcmul(height, (waves * math.pi * image).sin())
        for factor in (4, 20):
            image = image.lerp(_coarsened(image, factor), self.uniform(image, -self.detail, self.detail / 3))
        knots = 1 + self.shading * self.normal(image, (len(image), 1, 3, 3))
        image = image * F.interpolate(knots, image.shape[2:], mode="bilinear", align_corners=True)
        return batch | {self.image: batch[self.image].index_copy(0, chosen, image.clamp(0, 1))}


class RandBorderBatch(RandBatch):
    """Shrink a picture into a black, grey or white border, as collimators, screenshots and scanned films leave.

    Args:
        widest: the largest share of the picture's side that the border takes at each edge.
    """

    def __init__(self, prob: float = 0.15, widest: float = 0.16, keys: KeysCollection = ("image", "label")) -> None:
        super().__init__(prob, keys=keys)
        self.widest = widest

    def __call__(self, batch: Batch) -> Batch:
        chosen = self.few(batch[self.image], self.prob)
        if not len(chosen):
            return batch
        image, label = batch[self.image][chosen], batch[self.label][chosen]
        places = []
        for place in _places(image):
            before, after = (self.uniform(image, -0.3, 1).clamp(min=0) * self.widest for _ in range(2))
            places.append(2 * (place - before) / (1 - before - after) - 1)
        grid = torch.cat(torch.broadcast_tensors(*places[::-1]), dim=1).permute(0, 2, 3, 1)
        shade = self.uniform(image, -2, 2).clamp(0, 1)
        image, label = (F.grid_sample(own, grid, align_corners=False) for own in (image - shade, label))
        framed = {self.image: image + shade, self.label: label}
        return batch | {key: batch[key].index_copy(0, chosen, own) for key, own in framed.items()}


class RandExportBatch(RandBatch):
    """Lose detail as a small copy of a picture does and, as often, add the blocks and ringing of JPEG."""

    def __call__(self, batch: Batch) -> Batch:
        image = batch[self.image]
        if len(small := self.few(image, self.prob)):
            image = image.index_copy(0, small, _coarsened(image[small], self.R.uniform(1.1, 2.4)))
        if len(lossy := self.few(image, self.prob)):
            image = image.index_copy(0, lossy, self._compressed(image[lossy]))
        return batch | {self.image: image}

    def _compressed(self, image: torch.Tensor) -> torch.Tensor:
        """Round each block's cosine transform, more coarsely at higher frequencies."""
        rows, columns = image.shape[2:]
        padded = F.pad(image, [0, -columns % _JPEG_BLOCK, 0, -rows % _JPEG_BLOCK], "replicate")
        blocks = F.pixel_unshuffle(padded, _JPEG_BLOCK).unflatten(1, (-1, _JPEG_BLOCK**2)).movedim(2, -1)
        order = torch.arange(_JPEG_BLOCK, device=image.device)
        cosines = F.normalize((order[:, None] * (order + 0.5) * math.pi / _JPEG_BLOCK).cos(), dim=1)
        basis = torch.kron(cosines, cosines)
        step = self.uniform(image, 2, 16)[..., None] / 255 * (1 + 0.5 * (order[:, None] + order).flatten())
        blocks = ((blocks @ basis.T / step).round() * step) @ basis
        return F.pixel_shuffle(blocks.movedim(-1, 2).flatten(1, 2), _JPEG_BLOCK)[..., :rows, :columns].clamp(0, 1)


class RandPatchworkBatch(RandBatch):
    """Fade a box of another picture in, with its labels, so that the rest of a picture gives no finding away."""

    def __call__(self, batch: Batch) -> Batch:
        image = batch[self.image]
        weight = self.chosen(image, self.prob)
        for place in _places(image):
            inside = self.uniform(image, 0.2, 0.5) - (place - self.uniform(image, 0, 1)).abs()
            weight = weight * (0.5 + inside / self.uniform(image, 0.01, 0.12)).clamp(0, 1)
        return batch | {key: batch[key].lerp(batch[key].roll(1, 0), weight) for key in (self.image, self.label)}


class RandBlendBatch(RandBatch):
    """Lay another picture over the whole of one. The blend's labels are not known, so only a teacher can give them."""

    def __call__(self, batch: Batch) -> Batch:
        image = batch[self.image]
        chosen = self.chosen(image, self.prob)
        blend = image.lerp(image.roll(2, 0), chosen * self.uniform(image, 0.1, 0.5))
        return batch | {self.image: blend, self.label: batch[self.label].masked_fill(chosen > 0, -1)}


def _coarsened(image: torch.Tensor, factor: float) -> torch.Tensor:
    """The image after it was shrunk by a factor and enlarged again."""
    small = F.adaptive_avg_pool2d(image, (math.ceil(image.shape[2] / factor), math.ceil(image.shape[3] / factor)))
    return F.interpolate(small, image.shape[2:], mode="bilinear")


def _places(image: torch.Tensor) -> tuple[torch.Tensor, torch.Tensor]:
    """How far down and across each pixel's centre lies, from 0 to 1, as a column and as a row."""
    down, across = ((torch.arange(count, device=image.device) + 0.5) / count for count in image.shape[2:])
    return down[:, None], across
