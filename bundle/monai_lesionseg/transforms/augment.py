"""Augmentation of whole batches as tensors, which costs far less than a transform for each sample.

A batch is ``{"image": (B, C, H, W) in 0..1, "label": (B, regions, H, W) in 0..1}``. A label is negative where
the data set does not say.
"""

import math
from abc import abstractmethod
from collections.abc import Sequence

import torch
from monai.transforms import RandomizableTransform
from torch.nn import functional as F

type Batch = dict[str, torch.Tensor]

# Grey levels in the window of -1250..250 HU.
AIR, TISSUE = 0.17, 0.85


class RandBatch(RandomizableTransform):
    """Base of the batch transforms: each sample draws its own values from the transform's random state."""

    def uniform(self, batch_size: int, low: float, high: float) -> torch.Tensor:
        return torch.from_numpy(self.R.uniform(low, high, (batch_size, 1, 1, 1))).float()

    def chosen(self, batch_size: int, prob: float) -> torch.Tensor:
        return (self.uniform(batch_size, 0, 1) < prob).float()

    def few(self, batch_size: int, prob: float) -> list[int]:
        """The indices of the chosen samples, for work that is too costly to do on all."""
        return self.chosen(batch_size, prob).flatten().nonzero()[:, 0].tolist()

    def field(self, shape: Sequence[int], cell: int) -> torch.Tensor:
        """Smooth noise of about unit variance, whose features are ``cell`` pixels across."""
        batch_size, channels, height, width = shape
        coarse = self.R.standard_normal((batch_size, channels, height // cell + 2, width // cell + 2))
        return 1.4 * F.interpolate(torch.from_numpy(coarse).float(), (height, width), mode="bilinear")

    def blobs(self, shape: Sequence[int], cell: int, threshold: torch.Tensor) -> torch.Tensor:
        """Signed depth inside irregular patches; a higher threshold gives fewer and smaller ones."""
        return self.field(shape, cell) + 0.4 * self.field(shape, cell // 3) + 0.15 * self.field(shape, 3) - threshold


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
    ) -> None:
        super().__init__()
        self.degrees, self.zoom, self.stretch, self.bend, self.flip_probs = degrees, zoom, stretch, bend, flip_probs
        self.shift, self.padding = shift, "reflection" if mirror else "zeros"

    def __call__(self, batch: Batch) -> Batch:
        image, label = batch["image"], batch["label"]
        n, channels, height, width = image.shape
        rows, columns = batch["size"].tolist()
        angle = self.uniform(n, -1, 1) * math.radians(self.degrees)
        zoom, stretch = self.zoom ** self.uniform(n, -1, 1), self.stretch ** self.uniform(n, -1, 1)
        bend = self.bend * self.field((n, 2, rows, columns), 40)
        y = torch.arange(rows).view(-1, 1) - (rows - 1) / 2 + bend[:, :1]
        x = torch.arange(columns) - (columns - 1) / 2 + bend[:, 1:]
        y = y * zoom * stretch * (1 - 2 * self.chosen(n, self.flip_probs[0]))
        x = x * zoom / stretch * (1 - 2 * self.chosen(n, self.flip_probs[1]))
        # The window wanders over the middle of the slice, where the organs are.
        shift_y = self.uniform(n, -1, 1) * (0.4 * max(0, height - rows) + self.shift)
        shift_x = self.uniform(n, -1, 1) * (0.4 * max(0, width - columns) + self.shift)
        source_x = (x * angle.cos() - y * angle.sin() + shift_x) * 2 / width
        source_y = (x * angle.sin() + y * angle.cos() + shift_y) * 2 / height
        grid = torch.cat([source_x, source_y], dim=1).permute(0, 2, 3, 1)
        warped = F.grid_sample(torch.cat([image, label], dim=1), grid, padding_mode=self.padding, align_corners=False)
        return batch | {"image": warped[:, :channels], "label": warped[:, channels:]}


class RandPaintBatch(RandBatch):
    """Base of the transforms that change a share ``prob`` of the samples, and spend no time on the others."""

    def __call__(self, batch: Batch) -> Batch:
        image, label = batch["image"].clone(), batch["label"].clone()
        if few := self.few(len(image), self.prob):
            image[few], label[few] = self.paint(image[few], label[few])
        return batch | {"image": image, "label": label}

    @abstractmethod
    def paint(self, image: torch.Tensor, label: torch.Tensor) -> tuple[torch.Tensor, torch.Tensor]: ...


class RandOpacityBatch(RandPaintBatch):
    """Paint opacities into the lungs, from faint ground glass to dense collapse, and label them as infection.

    The labels must be lung, then infection.
    """

    def paint(self, image: torch.Tensor, label: torch.Tensor) -> tuple[torch.Tensor, torch.Tensor]:
        lung, infection = label.split(1, dim=1)
        n, lung_known = len(image), lung.clamp(min=0)
        depth = self.blobs(lung.shape, 36, self.uniform(n, -0.3, 1.6))
        patch = torch.sigmoid(depth * self.uniform(n, 4, 14))
        texture = 1 + 0.2 * self.field(lung.shape, 3) + 0.2 * self.field(lung.shape, 12)
        density = ((0.16 + 1.1 * self.uniform(n, 0, 1) ** 3) * texture).clamp(0, 1)
        # Reaching a pixel past the label leaves no dark rim that would give the lung's edge away.
        reach = F.max_pool2d(lung_known, 3, 1, 1)
        image = image + patch * reach * density * (TISSUE - image).clamp(min=0)
        # A slice without infection labels stays so: positives alone would teach the network to see too much.
        infection = torch.where(infection < 0, infection, torch.maximum(infection, (patch > 0.5) * lung_known))
        return image, torch.cat([lung, infection], dim=1)


class RandGasBatch(RandPaintBatch):
    """Paint pockets of gas into slices with little lung, as bowel that must stay out. The first label must be lung."""

    def paint(self, image: torch.Tensor, label: torch.Tensor) -> tuple[torch.Tensor, torch.Tensor]:
        n, lung = len(image), label[:, :1].abs()
        little_lung = lung.mean(dim=(2, 3), keepdim=True) < 0.3
        solid = F.avg_pool2d((image.mean(dim=1, keepdim=True) > 0.6) * (1 - lung), 4, ceil_mode=True)
        deep = F.interpolate(F.avg_pool2d(solid, 7, 1, 3), image.shape[2:], mode="bilinear")
        # The walls are ragged on purpose. With smooth ones, the network learns to drop lung that has few vessels.
        depth = self.blobs(lung.shape, 24, self.uniform(n, 0.4, 1.6)) - 15 * (1 - deep)
        gas = torch.sigmoid(12 * depth) * little_lung
        return torch.lerp(image, AIR + 0.1 * self.uniform(n, 0, 1) ** 3, gas), label


class RandContextBatch(RandBatch):
    """Swap the slices below and above, and with ``prob`` put the slice itself in their place, as a lone slice has."""

    def __call__(self, batch: Batch) -> Batch:
        image = batch["image"].clone()
        swapped, lone = self.few(len(image), 0.5), self.few(len(image), self.prob)
        image[swapped] = image[swapped].flip(1)
        image[lone] = image[lone, image.shape[1] // 2][:, None]
        return batch | {"image": image}


class RandLesionFreeBatch(RandPaintBatch):
    """Replace a picture by a magnified corner or edge that holds no lesion, for data sets that have one in each."""

    def paint(self, image: torch.Tensor, label: torch.Tensor) -> tuple[torch.Tensor, torch.Tensor]:
        size = image.shape[2:]
        for index in range(len(image)):
            for share in (0.7, 0.6, 0.5, 0.5, 0.4, 0.4, 0.3, 0.3, 0.25, 0.2):
                starts = [round(self.R.choice(3) / 2 * (1 - share) * n) for n in size]
                rows, columns = (slice(start, start + round(share * n)) for start, n in zip(starts, size, strict=True))
                if label[index, :, rows, columns].max() == 0:
                    image[index] = F.interpolate(image[index, None, :, rows, columns], size, mode="bicubic")[0]
                    label[index] = 0
                    break
        return image, label


class RandColourBatch(RandBatch):
    """Vary white balance and saturation, as lamps and cameras do.

    Args:
        balance: the largest change of one channel, as a factor.
        saturation: the largest change of saturation, as a factor.
    """

    def __init__(self, balance: float = 1.12, saturation: float = 1.4) -> None:
        super().__init__()
        self.balance, self.saturation = balance, saturation

    def __call__(self, batch: Batch) -> Batch:
        image = batch["image"]
        n, channels = image.shape[:2]
        image = image.mean(dim=1, keepdim=True).lerp(image, self.saturation ** self.uniform(n, -1, 1))
        return batch | {"image": image * self.balance ** self.uniform(n * channels, -1, 1).view(n, channels, 1, 1)}


class RandContrastBatch(RandBatch):
    """Vary window, gamma, sharpness and noise, as scanners, kernels and exports do.

    Args:
        gain: the largest change of contrast, as a factor.
        shift: the largest change of brightness.
        gamma: the largest gamma, either way.
        noise: the largest standard deviation of the noise.
    """

    def __init__(self, gain: float = 1.15, shift: float = 0.05, gamma: float = 1.2, noise: float = 0.04) -> None:
        super().__init__()
        self.gain, self.shift, self.gamma, self.noise = gain, shift, gamma, noise

    def __call__(self, batch: Batch) -> Batch:
        image = batch["image"].clone()
        n, noisy = len(image), self.few(len(image), 0.4)
        generator = torch.Generator().manual_seed(self.R.randint(2**31))
        grain = torch.randn((len(noisy), *image.shape[1:]), generator=generator)
        image[noisy] += grain * self.uniform(len(noisy), 0, self.noise)
        image.lerp_(_blurred(image), self.uniform(n, -1.5, 0.7))
        image.sub_(0.4).mul_(self.gain ** self.uniform(n, -1, 1)).add_(0.4 + self.uniform(n, -self.shift, self.shift))
        return batch | {"image": image.clamp_(0, 1).pow_(self.gamma ** self.uniform(n, -1, 1))}


def _blurred(image: torch.Tensor) -> torch.Tensor:
    """The mean of each 3 x 3 neighbourhood. Pooling takes several times as long."""
    padded = F.pad(image, [1, 1, 1, 1], "replicate")
    rows = padded[..., :-2, :] + padded[..., 1:-1, :] + padded[..., 2:, :]
    return (rows[..., :-2] + rows[..., 1:-1] + rows[..., 2:]) / 9
