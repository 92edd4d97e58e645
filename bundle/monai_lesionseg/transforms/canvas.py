"""A few CT slices of a training batch, with the brushes that paint disease into them."""

import math
from functools import cache, cached_property

import torch

from monai_lesionseg.transforms.augment import RandBatch, blur

AIR_HU, MUSCLE_HU = -1000, 55

type Amount = torch.Tensor | float
"""One value for all slices, or one for each."""

_PLANE = (1, 2, 3)
_CONTEXT_PIXELS = 4  # How far the neighbours lie from the slice itself.


def wide_blur(planes: torch.Tensor, cell: int) -> torch.Tensor:
    """A blur of ``(samples, channels, rows, columns)`` that reaches about twice ``cell`` pixels far."""
    down, across = (_stretching(pixels // cell + 1, pixels, planes.device) for pixels in planes.shape[2:])
    return _enlarge(blur((down / down.sum(dim=0)).T @ planes @ (across / across.sum(dim=0))), *planes.shape[2:])


def _enlarge(planes: torch.Tensor, rows: int, columns: int) -> torch.Tensor:
    """Bilinear interpolation as two matrix products, which is several times as fast as torch's own."""
    down, across = (_stretching(*pair, planes.device) for pair in zip(planes.shape[2:], (rows, columns), strict=True))
    return down @ (planes @ across.T)


@cache
def _stretching(old: int, new: int, device: torch.device) -> torch.Tensor:
    places = torch.linspace(0, old - 1, new, device=device)
    return (1 - (places[:, None] - torch.arange(old, device=device)).abs()).clamp(min=0)


def _sample_of(planes: torch.Tensor) -> torch.Tensor:
    """Every ninth pixel of each slice, which is enough for a median or a share."""
    return planes[..., ::3, ::3].flatten(1)


def _median(values: torch.Tensor, where: torch.Tensor, otherwise: float) -> torch.Tensor:
    values, where = _sample_of(values), _sample_of(where)
    median = values.masked_fill(~where, math.nan).nanmedian(dim=1).values
    return median.masked_fill(where.sum(dim=1) < 20, otherwise).view(-1, 1, 1, 1)


class Canvas:
    """Slices with their neighbours, and their labels. Distances are in pixels, which measure about a millimetre.

    The slices get the same kind of paint, each with shapes and strengths of its own.

    Attributes:
        hu: ``(slices, channels, rows, columns)``, with the slice itself in the middle channel.
        lung: ``(slices, 1, rows, columns)`` from 0 to 1, and negative where it is not known. So is ``infection``.
    """

    def __init__(self, hu: torch.Tensor, label: torch.Tensor, random: RandBatch) -> None:
        self.hu, self.random = hu, random
        self.lung, self.infection = label[:, :1], label[:, 1:2]
        self.inside = self.lung > 0.5
        self.is_lone = (_sample_of(hu[:, 0]) == _sample_of(hu[:, -1])).all(dim=1).view(-1, 1, 1, 1)
        y, self.x = (torch.arange(1.0 * pixels, device=hu.device) for pixels in hu.shape[2:])
        self.y = y[:, None]
        self.z = (self.x[: hu.shape[1], None, None] - hu.shape[1] // 2) * _CONTEXT_PIXELS * ~self.is_lone

    def middle(self, planes: torch.Tensor) -> torch.Tensor:
        """The channel of the slice itself, as a view."""
        return planes.expand_as(self.hu).narrow(1, self.hu.shape[1] // 2, 1)

    def between(self, low: float, high: float) -> torch.Tensor:
        """A random value for each slice."""
        return self.random.uniform(self.hu, low, high)

    def pick(self, low: float, high: float) -> float:
        """One random value for all slices."""
        return float(self.random.R.uniform(low, high))

    def sometimes(self, prob: float) -> bool:
        return self.pick(0, 1) < prob

    @cached_property
    def offset(self) -> torch.Tensor:
        """How much too bright a slice is, judged by its muscle. Some public scans were saved in a shifted window."""
        own = self.middle(self.hu)
        return (_median(own, own > -30, MUSCLE_HU) - MUSCLE_HU).clamp(0, 90)

    @cached_property
    def healthy_hu(self) -> torch.Tensor:
        """The density of the lung that is not infected."""
        return _median(self.middle(self.hu), self.inside & (self.infection < 0.5), -800).clamp(max=-600)

    @cached_property
    def reach(self) -> torch.Tensor:
        """Where paint may go in each channel: the lung with its blurred edge, so that no dark rim gives it away."""
        lung = self.lung.clamp(min=0)
        edge = (blur(blur(lung)) * self.between(2.5, 8)).clamp(max=1)
        # The neighbours have no labels. Their lung is what is dark, close by, and not an airway in the slice itself.
        close = (wide_blur(lung, 6) > 0.03) & ((self.middle(self.hu) > -700) | (edge > 0)) & ~self.is_lone
        reach = torch.maximum(edge, (3 * blur((close & (self.hu < -300)).float())).clamp(max=1))
        self.middle(reach).copy_(edge)
        return reach

    def field(self, cell: float) -> torch.Tensor:
        """Smooth noise of about unit variance, with features ``cell`` pixels across. It drifts between slices."""
        count, _, rows, columns = self.hu.shape
        first, second = self.random.normal(self.hu, (2, count, 1, int(rows / cell) + 2, int(columns / cell) + 2))
        drift = self.z / _CONTEXT_PIXELS * min(1.5, 5 / cell)
        return _enlarge((first * drift.cos()).addcmul_(second, drift.sin()).mul_(1.4), rows, columns)

    def ragged(self, cell: float) -> torch.Tensor:
        """The same with finer detail on top, so that its level lines are irregular."""
        return self.field(cell).addcmul_(self.between(0.1, 0.5), self.field(max(2, cell / 3)))

    def grain(self) -> torch.Tensor:
        """Noise about as strong as that of the slice's own soft tissue, so that paint is not told by its smoothness."""
        own = self.middle(self.hu)
        strength = _median((own[..., 2:] - own[..., :-2]).abs(), (own[..., 1:-1] - 25).abs() < 175, 10)
        return self.field(self.pick(1.2, 2.5)) * (strength * self.between(0.3, 1.1))

    def somewhere(self, part: torch.Tensor) -> tuple[torch.Tensor, torch.Tensor]:
        """The row and the column of a random pixel of ``part``."""
        passed = part.flatten(1).cumsum(dim=1)[..., None, None]
        index = (passed < self.between(0, 1) * passed[:, -1:]).sum(dim=1, keepdim=True)
        return index // len(self.x), index % len(self.x)

    def one_lung(self) -> torch.Tensor:
        """The lung on one side of the emptiest column near the middle. A side is drawn by its size."""
        _, x = self._from_centre(self.inside)
        divide = (self.inside.sum(dim=2, keepdim=True) + 0.3 * x.abs()).argmin(dim=3, keepdim=True)
        return self.inside & ((self.x < divide) == (self.somewhere(self.inside)[1] < divide))

    def around(self, part: torch.Tensor) -> torch.Tensor:
        """A weight that is 1 in a part of the lung and beside it, and 0 in the rest of the lung."""
        return (wide_blur(part.float() - (self.inside & ~part).float(), 4) > 0).float()

    def towards(self, degrees: torch.Tensor, part: torch.Tensor, curve: Amount) -> torch.Tensor:
        """The distance from the centre of ``part`` in a direction, where 0 degrees is the back.

        With a positive ``curve``, the level lines are hollow, like the surface of fluid between lung and wall.
        """
        (y, x), sin, cos = self._from_centre(part), degrees.deg2rad().sin(), degrees.deg2rad().cos()
        return y * cos + x * sin + curve * (x * cos - y * sin) ** 2

    def _from_centre(self, part: torch.Tensor) -> tuple[torch.Tensor, torch.Tensor]:
        share = part / part.sum(dim=_PLANE, keepdim=True).clamp(min=1)
        y, x = (own - (own * share).sum(dim=_PLANE, keepdim=True) for own in (self.y, self.x))
        return y, x

    def top_share(self, score: torch.Tensor, part: torch.Tensor, share: torch.Tensor) -> torch.Tensor:
        """``score`` less the level above which it covers ``share`` of ``part``. A share over 1 covers far more."""
        values, where = _sample_of(self.middle(score)), _sample_of(part)
        ranked = values.masked_fill(~where, -999).sort(dim=1, descending=True).values
        rank = (share.flatten(1) * where.sum(dim=1, keepdim=True)).long().clamp(max=ranked.shape[1] - 1)
        return score - ranked.gather(1, rank)[..., None, None]

    def blend(self, weight: torch.Tensor, hu: torch.Tensor) -> None:
        """Move the lung towards a density, by a weight from 0 to 1."""
        self.hu.lerp_(hu, weight * self.reach)

    def mark_infected(self, region: torch.Tensor) -> None:
        self.infection.copy_(torch.where(self.middle(region) & (self.lung > 0), self.lung, self.infection))

    def mark_as_no_lung(self, region: torch.Tensor) -> None:
        own = self.middle(region) & (self.middle(self.reach) > 0)
        self.lung.masked_fill_(own, 0)
        self.infection.masked_fill_(own, 0)
