"""Augment whole batches as tensors, which costs far less than a transform for each sample.

In a batch, ``image`` is ``(samples, channels, rows, columns)`` from 0 to 1, and ``label`` has a channel for each
region. A label is negative where the data set does not say.
"""

import math
from collections.abc import Sequence

import torch
from monai.config import KeysCollection
from monai.transforms import MapTransform, RandomizableTransform
from torch.nn import functional as F

from monai_lesionseg.transforms.canvas import blur

type Batch = dict[str, torch.Tensor]


class RandBatch(RandomizableTransform, MapTransform):
    """Base of the batch transforms. Each sample draws its own values from the transform's random state.

    Args:
        keys: the keys of the images and of the labels, in that order.
    """

    def __init__(self, prob: float = 1, *, keys: KeysCollection = ("image", "label")) -> None:
        MapTransform.__init__(self, keys)
        RandomizableTransform.__init__(self, prob)
        self.image, self.label = map(str, self.keys)

    def uniform(self, batch_size: int, low: float, high: float) -> torch.Tensor:
        return torch.from_numpy(self.R.uniform(low, high, (batch_size, 1, 1, 1))).float()

    def chosen(self, batch_size: int, prob: float) -> torch.Tensor:
        return (self.uniform(batch_size, 0, 1) < prob).float()

    def few(self, batch_size: int, prob: float) -> list[int]:
        """The indices of the chosen samples, for work that is too costly to do on all."""
        return self.chosen(batch_size, prob).flatten().nonzero()[:, 0].tolist()


class RandWarpBatch(RandBatch):
    """Flip, turn, stretch and bend each slice, and cut a window of the batch's ``size`` from it, in one resampling.

    Args:
        degrees: the largest rotation.
        zoom: the largest zoom, in or out, as a factor.
        stretch: the largest change of aspect, as a factor.
        bend: the standard deviation of the elastic displacement, in pixels.
        shift: the largest displacement in pixels, beyond that of a window smaller than the slice.
        mirror: fill in beyond the edges with the slice's mirror image, instead of black.
        flip_probs: how often to mirror top to bottom, and left to right.
        close_up_prob: how often to magnify up to twofold on top of that, as a small field of view does.
    """

    def __init__(
        self,
        degrees: float = 15,
        zoom: float = 1.3,
        stretch: float = 1.15,
        bend: float = 2.5,
        flip_probs: Sequence[float] = (0.1, 0.5),
        shift: float = 8,
        mirror: bool = False,
        close_up_prob: float = 0,
        keys: KeysCollection = ("image", "label"),
    ) -> None:
        super().__init__(close_up_prob, keys=keys)
        self.degrees, self.zoom, self.stretch, self.bend, self.flip_probs = degrees, zoom, stretch, bend, flip_probs
        self.shift, self.padding = shift, "reflection" if mirror else "zeros"

    def __call__(self, batch: Batch) -> Batch:
        image, label = batch[self.image], batch[self.label]
        n, channels, height, width = image.shape
        rows, columns = batch["size"].tolist()
        angle = self.uniform(n, -1, 1) * math.radians(self.degrees)
        zoom, stretch = self.zoom ** self.uniform(n, -1, 1), self.stretch ** self.uniform(n, -1, 1)
        knots = torch.from_numpy(self.R.standard_normal((n, 2, rows // 40 + 2, columns // 40 + 2))).float()
        bend = self.bend * (1.4 * F.interpolate(knots, (rows, columns), mode="bilinear"))
        y = torch.arange(rows).view(-1, 1) - (rows - 1) / 2 + bend[:, :1]
        x = torch.arange(columns) - (columns - 1) / 2 + bend[:, 1:]
        y = y * zoom * stretch * (1 - 2 * self.chosen(n, self.flip_probs[0]))
        x = x * zoom / stretch * (1 - 2 * self.chosen(n, self.flip_probs[1]))
        if self.prob:
            close_up = self.chosen(n, self.prob)
            y, x = y * (1 - close_up * self.uniform(n, 0, 0.35)), x * (1 - close_up * self.uniform(n, 0.2, 0.5))
        # The window wanders over the middle of the slice, where the organs are.
        shift_y = self.uniform(n, -1, 1) * (0.4 * max(0, height - rows) + self.shift)
        shift_x = self.uniform(n, -1, 1) * (0.4 * max(0, width - columns) + self.shift)
        source_x = (x * angle.cos() - y * angle.sin() + shift_x) * 2 / width
        source_y = (x * angle.sin() + y * angle.cos() + shift_y) * 2 / height
        grid = torch.cat([source_x, source_y], dim=1).permute(0, 2, 3, 1)
        warped = F.grid_sample(torch.cat([image, label], dim=1), grid, padding_mode=self.padding, align_corners=False)
        return batch | {self.image: warped[:, :channels], self.label: warped[:, channels:]}


class RandContextBatch(RandBatch):
    """Swap the slices below and above, and with ``prob`` put the slice itself in their place, as a lone slice has."""

    def __call__(self, batch: Batch) -> Batch:
        image = batch[self.image].clone()
        swapped, lone = self.few(len(image), 0.5), self.few(len(image), self.prob)
        image[swapped] = image[swapped].flip(1)
        image[lone] = image[lone, image.shape[1] // 2][:, None]
        return batch | {self.image: image}


class RandLesionFreeBatch(RandBatch):
    """Replace a picture by a magnified corner or edge that holds no lesion, for data sets that have one in each."""

    def __call__(self, batch: Batch) -> Batch:
        image, label = batch[self.image].clone(), batch[self.label].clone()
        size = image.shape[2:]
        for index in self.few(len(image), self.prob):
            for share in (0.7, 0.6, 0.5, 0.5, 0.4, 0.4, 0.3, 0.3, 0.25, 0.2):
                starts = [round(self.R.choice(3) / 2 * (1 - share) * n) for n in size]
                rows, columns = (slice(start, start + round(share * n)) for start, n in zip(starts, size, strict=True))
                if label[index, :, rows, columns].max() == 0:
                    image[index] = F.interpolate(image[index, None, :, rows, columns], size, mode="bicubic")[0]
                    label[index] = 0
                    break
        return batch | {self.image: image, self.label: label}


class RandColourBatch(RandBatch):
    """Vary white balance and saturation, as lamps and cameras do.

    Args:
        balance: the largest change of one channel, as a factor.
        saturation: the largest change of saturation, as a factor.
    """

    def __init__(
        self, balance: float = 1.12, saturation: float = 1.4, keys: KeysCollection = ("image", "label")
    ) -> None:
        super().__init__(keys=keys)
        self.balance, self.saturation = balance, saturation

    def __call__(self, batch: Batch) -> Batch:
        image = batch[self.image]
        n, channels = image.shape[:2]
        image = image.mean(dim=1, keepdim=True).lerp(image, self.saturation ** self.uniform(n, -1, 1))
        return batch | {self.image: image * self.balance ** self.uniform(n * channels, -1, 1).view(n, channels, 1, 1)}


class RandContrastBatch(RandBatch):
    """Vary window, gamma, sharpness and noise, as scanners, kernels and exports do.

    Args:
        gain: the largest change of contrast, as a factor.
        shift: the largest change of brightness.
        gamma: the largest gamma, either way.
        noise: the largest standard deviation of the noise.
    """

    def __init__(
        self,
        gain: float = 1.15,
        shift: float = 0.05,
        gamma: float = 1.2,
        noise: float = 0.04,
        keys: KeysCollection = ("image", "label"),
    ) -> None:
        super().__init__(keys=keys)
        self.gain, self.shift, self.gamma, self.noise = gain, shift, gamma, noise

    def __call__(self, batch: Batch) -> Batch:
        image = batch[self.image].clone()
        n, noisy = len(image), self.few(len(image), 0.4)
        generator = torch.Generator().manual_seed(self.R.randint(2**31))
        grain = torch.randn((len(noisy), *image.shape[1:]), generator=generator)
        image[noisy] += grain * self.uniform(len(noisy), 0, self.noise)
        image.lerp_(blur(image), self.uniform(n, -1.5, 0.7))
        image.sub_(0.4).mul_(self.gain ** self.uniform(n, -1, 1)).add_(0.4 + self.uniform(n, -self.shift, self.shift))
        return batch | {self.image: image.clamp_(0, 1).pow_(self.gamma ** self.uniform(n, -1, 1))}
