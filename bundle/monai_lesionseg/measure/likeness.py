"""What the pictures that some weights were trained on look like, and whether another picture looks like them.

A small encoder places a thumbnail on a sphere, where pictures of one kind lie together whatever device made them.
A likeness is a set of balls there. It carries its encoder, so it stays valid when a later release ships another.
"""

import io
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np
import PIL.Image
import torch
from torch.nn import functional as F

from monai_lesionseg.errors import InputError, reading
from monai_lesionseg.io.appearance import value_range, within_border
from monai_lesionseg.io.files import write_bytes

SIDE = 64
STRIDES = (2, 2, 2, 1, 2, 1)
"""Those of the encoder's convolutions. A linear layer on their mean follows."""

_SCHEMA_VERSION = 1
_NEIGHBOUR_SHARE, _USUAL_SHARE, _MARGIN = 0.01, 0.95, 1.25
_NEAR = 0.25  # Of the radius. A picture this near to a centre needs no ball of its own.


def thumbnail(pixels: np.ndarray, side: int = SIDE) -> torch.Tensor:
    """``(rows, columns)`` or ``(rows, columns, 3)`` as three channels from 0 to 1. Grey values fill that range."""
    low, high = (0, 255) if pixels.ndim == 3 and pixels.dtype == np.uint8 else value_range(pixels[None])
    planes = [pixels] if pixels.ndim == 2 or pixels.dtype == np.uint8 else np.moveaxis(pixels, 2, 0)
    pictures = (PIL.Image.fromarray(own if own.dtype == np.uint8 else own.astype(np.float32)) for own in planes)
    resized = (own.resize((side, side), PIL.Image.Resampling.BILINEAR, reducing_gap=3) for own in pictures)
    small = np.dstack([np.asarray(own) for own in resized])
    scaled = (torch.from_numpy(small).float() - low) / (high - low or 1)
    return scaled.clamp(0, 1).permute(2, 0, 1).expand(3, -1, -1)


@dataclass(frozen=True, eq=False)
class Likeness:
    """The pictures that a bundle takes.

    Attributes:
        subject: what they are, for messages.
        encoder: each layer's weight and bias in turn. ``scripts/train_likeness.py`` makes it.
        least_radius: how far apart the encoder may put two pictures of one kind.
        centres: the places of training pictures, and ``radii`` how far from each a picture may lie.
    """

    subject: str
    encoder: Sequence[torch.Tensor]
    least_radius: float
    centres: torch.Tensor
    radii: torch.Tensor

    @classmethod
    def read(cls, path: Path) -> Likeness:
        with reading(path, "a likeness"), np.load(path, allow_pickle=False) as stored:
            if stored["schema_version"] != _SCHEMA_VERSION:
                raise InputError(f"{path}: a later release wrote it. Upgrade lesionseg.")
            encoder = [torch.from_numpy(stored[f"arr_{n}"]).float() for n in range(2 * len(STRIDES) + 2)]
            centres, radii = (torch.from_numpy(stored[name]).float() for name in ("centres", "radii"))
            return cls(str(stored["subject"]), encoder, float(stored["least_radius"]), centres, radii)

    def write(self, path: Path) -> None:
        np.savez(
            buffer := io.BytesIO(),
            *(part.half().numpy() for part in self.encoder),
            schema_version=_SCHEMA_VERSION,
            subject=self.subject,
            least_radius=self.least_radius,
            centres=self.centres.half().numpy(),
            radii=self.radii.numpy(),
        )
        write_bytes(path, buffer.getvalue())

    def place_of(self, pixels: np.ndarray) -> torch.Tensor:
        x = thumbnail(pixels)[None] - 0.5
        for weight, bias, stride in zip(self.encoder[:-2:2], self.encoder[1:-2:2], STRIDES, strict=True):
            x = F.conv2d(x, weight, bias, stride, padding=1).relu()
        return F.normalize(F.linear(x.mean(dim=(2, 3)), *self.encoder[-2:]))[0]

    def distance(self, pixels: np.ndarray) -> float:
        """How far a picture lies from the nearest centre, in radii. Up to 1, it is alike, as it is or unframed."""
        distance = self._distance(pixels)
        return distance if distance <= 1 else min(distance, self._distance(pixels[within_border(pixels)]))

    def _distance(self, pixels: np.ndarray) -> float:
        return float(((self.centres - self.place_of(pixels)).norm(dim=1) / self.radii).min())

    def emptied(self) -> Likeness:
        return replace(self, centres=self.centres[:0], radii=self.radii[:0])

    def widened(self, pictures: Iterable[np.ndarray]) -> Likeness:
        """A likeness that takes all that this one takes, each of these pictures, and those that are like them.

        The radius grows with the gaps between the pictures. One that lies alone gets a small ball, since it may have
        come into the data set by mistake.
        """
        if not (rows := [self.place_of(pixels) for pixels in pictures]):
            return self
        places = torch.stack(rows)
        rank = min(len(places), 2 + int(_NEIGHBOUR_SHARE * len(places)))  # The nearest is the picture itself.
        gaps = torch.cat([torch.cdist(few, places).kthvalue(rank).values for few in places.split(256)])
        usual = _MARGIN * float(gaps.quantile(_USUAL_SHARE))
        radius = max(self.least_radius, usual)
        chosen, uncovered = [], torch.ones(len(places), dtype=torch.bool)
        for index in gaps.argsort(stable=True).tolist():
            if uncovered[index]:
                chosen.append(index)
                uncovered &= (places - places[index]).norm(dim=1) > 0.9 * _NEAR * radius  # The rest is for rounding.
        radii = torch.where(gaps[chosen] <= max(usual, _NEAR * radius), radius, _NEAR * radius)
        return replace(self, centres=torch.cat([self.centres, places[chosen]]), radii=torch.cat([self.radii, radii]))
