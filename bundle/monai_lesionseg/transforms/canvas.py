"""One CT slice of a training batch, with the brushes that paint disease into it."""

import math
from functools import cache, cached_property

import cc3d
import numpy as np
import torch
from torch.nn import functional as F

AIR_HU, MUSCLE_HU = -1000, 55


def blur(planes: torch.Tensor) -> torch.Tensor:
    """The mean of each 3 x 3 neighbourhood of ``(..., rows, columns)``. Pooling takes several times as long."""
    padded = F.pad(planes, [1, 1, 1, 1], "replicate")
    rows = (padded[..., :-2, :] + padded[..., 1:-1, :]).add_(padded[..., 2:, :])
    return (rows[..., :-2] + rows[..., 1:-1]).add_(rows[..., 2:]).div_(9)


def wide_blur(planes: torch.Tensor, cell: int) -> torch.Tensor:
    """A blur of ``(channels, rows, columns)`` that reaches about twice ``cell`` pixels far."""
    down, across = (_stretching(pixels // cell + 1, pixels) for pixels in planes.shape[1:])
    return _enlarge(blur((down / down.sum(dim=0)).T @ planes @ (across / across.sum(dim=0))), *planes.shape[1:])


def _enlarge(planes: torch.Tensor, rows: int, columns: int) -> torch.Tensor:
    """Bilinear interpolation as two matrix products, which is several times as fast as torch's own."""
    return _stretching(planes.shape[1], rows) @ (planes @ _stretching(planes.shape[2], columns).T)


@cache
def _stretching(old: int, new: int) -> torch.Tensor:
    return (1 - (torch.linspace(0, old - 1, new)[:, None] - torch.arange(old)).abs()).clamp(min=0)


@cache
def _white_noise() -> torch.Tensor:
    """Fields are cut from this at random places, since drawing each anew would take longer than painting."""
    return torch.randn(1 << 22, generator=torch.Generator().manual_seed(0))


class Canvas:
    """A slice with its neighbours, and its labels. Distances are in pixels, which measure about a millimetre.

    Attributes:
        hu: ``(channels, rows, columns)``, with the slice itself in the middle channel.
        lung: ``(1, rows, columns)`` from 0 to 1, and negative where it is not known. So is ``infection``.
    """

    def __init__(self, hu: torch.Tensor, label: torch.Tensor, random: np.random.RandomState) -> None:
        self.hu, self.random, self.middle = hu, random, slice(len(hu) // 2, len(hu) // 2 + 1)
        self.lung, self.infection = label[:1], label[1:2]
        self.inside = self.lung > 0.5
        self.is_lone = torch.equal(hu[0], hu[-1])
        self.y, self.x = torch.arange(1.0 * hu.shape[1]).view(1, -1, 1), torch.arange(1.0 * hu.shape[2]).view(1, 1, -1)

    def between(self, low: float, high: float) -> float:
        return float(self.random.uniform(low, high))

    def sometimes(self, prob: float) -> bool:
        return self.between(0, 1) < prob

    @cached_property
    def offset(self) -> float:
        """How much too bright the slice is, judged by its muscle. Some public scans were saved in a shifted window."""
        return float(np.clip(self._median(self.hu[self.middle] > -30, MUSCLE_HU) - MUSCLE_HU, 0, 90))

    @cached_property
    def healthy_hu(self) -> float:
        """The density of the lung that is not infected."""
        return min(self._median(self.inside & (self.infection < 0.5), -800), -600)

    def _median(self, where: torch.Tensor, otherwise: float) -> float:
        values = self.hu[self.middle, ::3, ::3].numpy()[where[:, ::3, ::3].numpy()]
        return float(np.median(values)) if len(values) > 20 else otherwise

    @cached_property
    def reach(self) -> torch.Tensor:
        """Where paint may go in each channel: the lung with its blurred edge, so that no dark rim gives it away."""
        lung = self.lung.clamp(min=0)
        edge = (blur(blur(lung)) * self.between(2.5, 8)).clamp(max=1)
        # The neighbours have no labels. Their lung is what is dark, close by, and not an airway in the slice itself.
        close = (wide_blur(lung, 6) > 0.03) & ((self.hu[self.middle] > -700) | (edge > 0))
        reach = torch.maximum(edge, (3 * blur((close & (self.hu < -300)).float())).clamp(max=1))
        reach[self.middle] = edge
        return edge.expand_as(reach) if self.is_lone else reach

    def field(self, cell: float) -> torch.Tensor:
        """Smooth noise of about unit variance, with features ``cell`` pixels across. It drifts between slices."""
        channels, rows, columns = self.hu.shape
        shape = int(rows / cell) + 2, int(columns / cell) + 2
        start = self.random.randint(len(_white_noise()) - 2 * math.prod(shape))
        drift = (torch.arange(channels) - channels // 2) * (0 if self.is_lone else min(1.5, 5 / cell))
        mixing = 1.4 * torch.stack([drift.cos(), drift.sin()], dim=1)
        coarse = mixing @ _white_noise()[start : start + 2 * math.prod(shape)].view(2, -1)
        return _enlarge(coarse.view(channels, *shape), rows, columns)

    def ragged(self, cell: float) -> torch.Tensor:
        """The same with finer detail on top, so that its level lines are irregular."""
        return self.field(cell) + self.between(0.1, 0.5) * self.field(max(2, cell / 3))

    def grain(self) -> torch.Tensor:
        """Noise about as strong as that of the slice's own soft tissue, so that paint is not told by its smoothness."""
        plane = self.hu[self.middle][0, ::4]
        steps = (plane[:, 2:] - plane[:, :-2]).abs()[(plane[:, 1:-1] > -150) & (plane[:, 1:-1] < 200)]
        strength = float(steps.median()) if len(steps) > 20 else 10
        return self.field(self.between(1.2, 2.5)) * strength * self.between(0.3, 1.1)

    def one_lung(self) -> torch.Tensor:
        """One connected part of the lung, drawn by its size."""
        parts = cc3d.connected_components(self.inside[0].numpy())
        return torch.from_numpy(parts == self.random.choice(parts[parts > 0]))[None]

    def around(self, part: torch.Tensor) -> torch.Tensor:
        """A weight that is 1 in a part of the lung and beside it, and 0 in the rest of the lung."""
        return (wide_blur(part.float(), 4) > wide_blur((self.inside & ~part).float(), 4)).float()

    def towards(self, degrees: float, part: torch.Tensor, curve: float) -> torch.Tensor:
        """The distance from the centre of ``part`` in a direction, where 0 degrees is the back.

        With a positive ``curve``, the level lines are hollow, like the surface of fluid between lung and wall.
        """
        share = part.float() / part.count_nonzero()
        y, x = self.y - (self.y * share).sum(), self.x - (self.x * share).sum()
        sin, cos = math.sin(math.radians(degrees)), math.cos(math.radians(degrees))
        return y * cos + x * sin + curve * (x * cos - y * sin) ** 2

    def top_share(self, score: torch.Tensor, part: torch.Tensor, share: float) -> torch.Tensor:
        """``score`` less the level above which it covers ``share`` of ``part``."""
        values = np.sort(score.expand_as(self.hu)[self.middle].numpy()[part.numpy()])
        return score - float(values[int((1 - share) * (len(values) - 1))])

    def blend(self, weight: torch.Tensor, hu: torch.Tensor | float) -> None:
        """Move the lung towards a density, by a weight from 0 to 1."""
        self.hu.addcmul_(weight * self.reach, hu - self.hu)

    def mark_infected(self, region: torch.Tensor) -> None:
        own = region.expand_as(self.hu)[self.middle] & (self.lung > 0)
        self.infection.copy_(torch.where(own, self.lung, self.infection))

    def mark_as_no_lung(self, region: torch.Tensor) -> None:
        own = region.expand_as(self.hu)[self.middle] & (self.reach[self.middle] > 0)
        self.lung.masked_fill_(own, 0)
        self.infection.masked_fill_(own, 0)
