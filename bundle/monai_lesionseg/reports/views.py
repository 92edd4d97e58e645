"""Pictures of a scan with the contours of its mask."""

import base64
import io
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Self

import numpy as np
from PIL import Image

from monai_lesionseg.io.pictures import PALETTE

SIDE = 384
"""Pixels along the longer side of a view, unless another size is asked for."""


@dataclass(frozen=True)
class View:
    """A picture, and a palette picture of contours that is transparent elsewhere."""

    scan: Image.Image
    contours: Image.Image

    @classmethod
    def of(
        cls,
        values: np.ndarray,
        mask: np.ndarray,
        spacing: Sequence[float],
        window: Sequence[float],
        side: int = SIDE,
        palette: Sequence[int] = PALETTE,
    ) -> Self:
        """Draw one plane in its true proportions."""
        extent = np.multiply(mask.shape, spacing)[::-1]
        width, height = np.maximum(1, np.rint(extent * side / extent.max())).astype(int).tolist()
        step = max(1, max(mask.shape) // (2 * side))
        scan = windowed(values[::step, ::step], window)
        labels = np.asarray(Image.fromarray(mask).resize((width, height), Image.Resampling.NEAREST))
        contours = Image.fromarray(_outlines(labels))
        contours.putpalette(palette[: 3 * (int(labels.max()) + 1)])
        contours.info["transparency"] = 0
        return cls(scan.resize((width, height), Image.Resampling.BILINEAR), contours)

    def data_urls(self) -> tuple[str, str]:
        """The picture and its contours, for a page to lay one over the other."""
        scan, contours = encode(self.scan, "JPEG", quality=80), encode(self.contours, "PNG", compress_level=1)
        return data_url(scan), data_url(contours, "png")

    def overlay(self) -> Image.Image:
        return Image.alpha_composite(self.scan.convert("RGBA"), self.contours.convert("RGBA"))


def windowed(values: np.ndarray, window: Sequence[float]) -> Image.Image:
    """An 8-bit picture in which the window's two values are black and white."""
    grey = values.astype(np.float32)
    grey -= window[0]
    grey *= 255 / ((window[1] - window[0]) or 1)
    return Image.fromarray(grey.clip(0, 255, out=grey).astype(np.uint8))


def encode(picture: Image.Image, kind: str, **options: int) -> bytes:
    buffer = io.BytesIO()
    picture.save(buffer, kind, **options)
    return buffer.getvalue()


def data_url(content: bytes, kind: str = "jpeg") -> str:
    return f"data:image/{kind};base64,{base64.b64encode(content).decode()}"


def _outlines(labels: np.ndarray) -> np.ndarray:
    """The pixels that have a neighbour with a lower label, so that each border is drawn once."""
    padded = np.pad(labels, 1)
    lowest = np.minimum.reduce([padded[:-2, 1:-1], padded[2:, 1:-1], padded[1:-1, :-2], padded[1:-1, 2:]])
    return labels * (lowest < labels)
