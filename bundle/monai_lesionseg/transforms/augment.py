"""Augment whole batches as tensors, which costs far less than a transform for each sample.

In a batch, ``image`` is ``(samples, channels, rows, columns)`` from 0 to 1, and ``label`` has a channel for each
region. A label is negative where the data set does not say. A transform may change a batch's tensors in place.

The work is done on the batch's device. Nothing here reads a value back from it, so a GPU never has to wait.
"""

import math
from collections.abc import Sequence

import torch
from monai.config import KeysCollection
from monai.transforms import MapTransform, RandomizableTransform
from torch.nn import functional as F

type Batch = dict[str, torch.Tensor]


def blur(planes: torch.Tensor) -> torch.Tensor:
    """The mean of each 3 x 3 neighbourhood of ``(samples, channels, rows, columns)``."""
    padded = F.pad(planes, [1, 1, 1, 1], "replicate")
    if not planes.is_cpu:  # Pooling is one pass on a GPU, but on a CPU it takes several times as long as sums do.
        return F.avg_pool2d(padded, 3, 1)
    rows = (padded[..., :-2, :] + padded[..., 1:-1, :]).add_(padded[..., 2:, :])
    return (rows[..., :-2] + rows[..., 1:-1]).add_(rows[..., 2:]).div_(9)


class RandBatch(RandomizableTransform, MapTransform):
    """Base of the batch transforms. Each sample draws its own values from the transform's random state.

    Args:
        keys: the keys of the images and of the labels, in that order.
    """

    def __init__(self, prob: float = 1, *, keys: KeysCollection = ("image", "label")) -> None:
        MapTransform.__init__(self, keys)
        RandomizableTransform.__init__(self, prob)
        self.image, self.label = map(str, self.keys)

    def uniform(self, like: torch.Tensor, low: float, high: float) -> torch.Tensor:
        """A value for each sample of ``like``, in a shape that broadcasts against it."""
        return like.new_empty(len(like), 1, 1, 1).uniform_(low, high, generator=self._generator(like))

    def normal(self, like: torch.Tensor, shape: Sequence[int]) -> torch.Tensor:
        return like.new_empty(shape).normal_(generator=self._generator(like))

    def chosen(self, like: torch.Tensor, prob: float) -> torch.Tensor:
        """1 for the chosen samples, and 0 for the others."""
        return (self.uniform(like, 0, 1) < prob).float()

    def few(self, like: torch.Tensor, prob: float) -> torch.Tensor:
        """The indices of the chosen samples, for work that is too costly to do on all."""
        return self.uniform(like, 0, 1).flatten().argsort()[: self.R.binomial(len(like), prob)]

    def _generator(self, like: torch.Tensor) -> torch.Generator | None:
        return None if like.is_meta else torch.Generator(like.device).manual_seed(self.R.randint(2**31))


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
        angle = self.uniform(image, -1, 1) * math.radians(self.degrees)
        zoom, stretch = self.zoom ** self.uniform(image, -1, 1), self.stretch ** self.uniform(image, -1, 1)
        knots = self.normal(image, (n, 2, rows // 40 + 2, columns // 40 + 2))
        bend = self.bend * (1.4 * F.interpolate(knots, (rows, columns), mode="bilinear"))
        y = torch.arange(rows, device=image.device).view(-1, 1) - (rows - 1) / 2 + bend[:, :1]
        x = torch.arange(columns, device=image.device) - (columns - 1) / 2 + bend[:, 1:]
        y = y * zoom * stretch * (1 - 2 * self.chosen(image, self.flip_probs[0]))
        x = x * zoom / stretch * (1 - 2 * self.chosen(image, self.flip_probs[1]))
        if self.prob:
            close_up = self.chosen(image, self.prob)
            y, x = y * (1 - close_up * self.uniform(image, 0, 0.35)), x * (1 - close_up * self.uniform(image, 0.2, 0.5))
        # The window wanders over the middle of the slice, where the organs are.
        shift_y = self.uniform(image, -1, 1) * (0.4 * max(0, height - rows) + self.shift)
        shift_x = self.uniform(image, -1, 1) * (0.4 * max(0, width - columns) + self.shift)
        source_x = (x * angle.cos() - y * angle.sin() + shift_x) * 2 / width
        source_y = (x * angle.sin() + y * angle.cos() + shift_y) * 2 / height
        grid = torch.cat([source_x, source_y], dim=1).permute(0, 2, 3, 1)
        warped = F.grid_sample(torch.cat([image, label], dim=1), grid, padding_mode=self.padding, align_corners=False)
        return batch | {self.image: warped[:, :channels], self.label: warped[:, channels:]}


class RandContextBatch(RandBatch):
    """Swap the slices below and above, and with ``prob`` put the slice itself in their place, as a lone slice has."""

    def __call__(self, batch: Batch) -> Batch:
        image = batch[self.image]
        swapped, lone = self.few(image, 0.5), self.few(image, self.prob)
        image[swapped] = image[swapped].flip(1)
        image[lone] = image[lone, image.shape[1] // 2][:, None]
        return batch


class RandLesionFreeBatch(RandBatch):
    """Replace a picture by a magnified corner or edge that holds no lesion, for data sets that have one in each."""

    def __call__(self, batch: Batch) -> Batch:
        if not len(few := self.few(batch[self.image], self.prob)):
            return batch
        image, label = batch[self.image][few], batch[self.label][few]
        y, x = (torch.linspace(-1, 1, n, device=image.device) for n in image.shape[2:])
        box = torch.zeros(len(few), 3, 1, 1, device=image.device)  # Its share of each side, and its centre's y and x.
        for share in (0.2, 0.25, 0.3, 0.3, 0.4, 0.4, 0.5, 0.5, 0.6, 0.7):  # The largest that is free wins.
            down, across = (self.uniform(image, -1.5, 1.5).round() * (1 - share) for _ in range(2))
            within = ((y[:, None] - down).abs() <= share) & ((x - across).abs() <= share)
            is_free = (label.abs() * within).amax(dim=(1, 2, 3), keepdim=True) == 0
            box = torch.where(is_free, torch.cat([torch.full_like(down, share), down, across], dim=1), box)
        size, down, across = box.unbind(dim=1)
        grid = torch.stack(torch.broadcast_tensors(x * size + across, y[:, None] * size + down), dim=-1)
        magnified, found = F.grid_sample(image, grid, "bicubic", "border", align_corners=True), box[:, :1] > 0
        batch[self.image][few], batch[self.label][few] = torch.where(found, magnified, image), label * ~found
        return batch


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
        image = image.mean(dim=1, keepdim=True).lerp(image, self.saturation ** self.uniform(image, -1, 1))
        gains = self.balance ** torch.cat([self.uniform(image, -1, 1) for _ in range(image.shape[1])], dim=1)
        return batch | {self.image: image * gains}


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
        image = batch[self.image]
        if self.noise:
            noisy = image[few := self.few(image, 0.4)]
            image[few] = noisy.addcmul_(self.normal(noisy, noisy.shape), self.uniform(noisy, 0, self.noise))
        gain, gamma = self.gain ** self.uniform(image, -1, 1), self.gamma ** self.uniform(image, -1, 1)
        image.lerp_(blur(image), self.uniform(image, -1.5, 0.7))
        image.mul_(gain).add_(0.4 * (1 - gain) + self.uniform(image, -self.shift, self.shift)).clamp_(0, 1).pow_(gamma)
        return batch
