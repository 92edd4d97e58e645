"""Generated 2D images whose masks are known. Each function gives 8-bit pixels and their labels."""

from collections.abc import Sequence

import numpy as np
from scipy import ndimage

from monai_lesionseg.measure.sides import LEFT, RIGHT

Picture = tuple[np.ndarray, np.ndarray]


class _Canvas:
    """Places are shares of the height and width, from the top left."""

    def __init__(self, shape: Sequence[int], seed: int) -> None:
        self.shape, self.random = tuple(shape), np.random.default_rng(seed)
        self.y, self.x = np.ix_(*((np.arange(n) + 0.5) / n for n in shape))

    def ellipse(self, y: float, x: float, height: float, width: float) -> np.ndarray:
        return ((self.y - y) / height) ** 2 + ((self.x - x) / width) ** 2 < 1

    def blur(self, values: np.ndarray, *shares: float) -> np.ndarray:
        return ndimage.gaussian_filter(values.astype(float), np.multiply(shares, self.shape))

    def texture(self, *shares: float) -> np.ndarray:
        noise = self.blur(self.random.standard_normal(self.shape), *shares)
        return noise / noise.std()


def skin_phantom(shape: Sequence[int] = (192, 256), seed: int = 0, *, lesion: bool = True) -> Picture:
    """A brown mole on skin, in RGB, above and left of the middle."""
    canvas = _Canvas(shape, seed)
    mask = canvas.ellipse(0.42, 0.4, 0.24, 0.2) & lesion
    depth = canvas.blur(mask, 0.008)[..., None]
    colours = (1 - depth) * (215, 170, 150) + depth * (105, 62, 42)
    return _finished(colours * (1 + (0.012 + 0.1 * depth) * canvas.texture(0.008)[..., None]), mask)


def ultrasound_phantom(shape: Sequence[int] = (192, 256), seed: int = 0, *, lesion: bool = True) -> Picture:
    """A dark cyst in layered speckle, above and left of the middle."""
    canvas = _Canvas(shape, seed)
    mask = canvas.ellipse(0.36, 0.4, 0.13, 0.16) & lesion
    echo = (160 - 110 * canvas.y) * np.exp(0.16 * canvas.texture(0.01, 0.07) + 0.14 * canvas.texture(0.002, 0.006))
    return _finished(echo * (1 - 0.88 * canvas.blur(mask, 0.007)), mask)


def radiograph_phantom(shape: Sequence[int] = (256, 256), seed: int = 0) -> Picture:
    """A clear chest, with ribs, a heart and a diaphragm."""
    canvas = _Canvas(shape, seed)
    solid = canvas.ellipse(0.66, 0.55, 0.18, 0.16) | canvas.ellipse(0.95, 0.3, 0.2, 0.3)
    solid |= canvas.ellipse(0.98, 0.72, 0.2, 0.3) | (abs(canvas.x - 0.5) < 0.06)
    mask = np.zeros(canvas.shape, np.uint8)
    for label, x in ((RIGHT, 0.33), (LEFT, 0.67)):
        mask[canvas.ellipse(0.62, x, 0.5, 0.21) & ~solid & (canvas.y < 0.84)] = label
    lung = canvas.blur(mask > 0, 0.012)
    ribs = np.sin(75 * (canvas.y - 1.2 * (abs(canvas.x - 0.5) - 0.12) ** 2))
    body = 195 + 30 * canvas.y - 600 * (canvas.x - 0.5) ** 2 * (abs(canvas.x - 0.5) / 0.5) ** 2
    return _finished(body * (1 - 0.68 * lung) + lung * (9 * ribs + 4 * canvas.texture(0.005)), mask)


def _finished(pixels: np.ndarray, mask: np.ndarray) -> Picture:
    return np.rint(pixels).clip(0, 255).astype(np.uint8), mask.astype(np.uint8)
