"""What the content of a picture shows about its kind. Each rule errs on the side of saying nothing."""

import numpy as np
import PIL.Image
from scipy import ndimage

_SIDE = 96


def sample_of(voxels: np.ndarray, side: int = 256) -> np.ndarray:
    """An evenly spread part of a volume or picture, with all its channels."""
    return voxels[tuple(slice(None, None, max(1, n // side)) for n in voxels.shape[:3])].astype(np.float32)


def row_spans(mask: np.ndarray) -> np.ndarray:
    """Fill each row of a bool array from its first set cell to its last."""
    return np.maximum.accumulate(mask, axis=-1) & np.maximum.accumulate(mask[..., ::-1], axis=-1)[..., ::-1]


def value_range(voxels: np.ndarray) -> tuple[float, float]:
    """The values to show as black and white, unmoved by hot pixels and burned-in text."""
    ordered = np.sort(sample_of(voxels, 256 if len(voxels) == 1 else 64), axis=None)  # Faster than `percentile`.
    low, high = ordered[[len(ordered) // 200, -1 - len(ordered) // 200]].tolist()
    return (low, high) if low < high else (float(voxels.min()), float(voxels.max()))


def within_border(pixels: np.ndarray) -> tuple[slice, slice]:
    """The rows and columns of a picture that are left without the even margins around it."""
    step = max(1, min(pixels.shape[:2]) // 256)
    grey = np.atleast_3d(pixels[::step, ::step]).mean(axis=2)
    columns, rows = (np.flatnonzero(grey.std(axis=axis) > 0.01 * np.ptp(grey)) for axis in (0, 1))
    if min(len(rows), len(columns)) < 16:
        return slice(None), slice(None)
    return slice(rows[0] * step, (rows[-1] + 1) * step), slice(columns[0] * step, (columns[-1] + 1) * step)


def coloured_share(voxels: np.ndarray, chroma: int) -> float:
    """The share of pixels whose channels differ by more than ``chroma`` of 255."""
    return float((np.ptp(sample_of(voxels), axis=3) > chroma).mean()) if voxels.ndim == 4 else 0.0


def as_grey(voxels: np.ndarray) -> np.ndarray:
    return voxels if voxels.ndim == 3 else np.asarray(PIL.Image.fromarray(voxels[0]).convert("L"))[None]


def edge_sharpness(grey: np.ndarray) -> float:
    """The step at the edge of the bright parts, over the spread within them.

    A section steps from air to an even tissue within a pixel or two, where a projection shades gradually.
    """
    coarse = _thumbnail(grey)
    bright = coarse > bright_threshold(coarse)
    edge = bright & ~ndimage.binary_erosion(bright, border_value=1)
    if not edge.any():
        return 0.0
    low, high = np.percentile(coarse[bright], [25, 75])
    return float(np.percentile(np.hypot(*np.gradient(coarse))[edge], 75) / (high - low + 1e-6))


def has_chest_outline(grey: np.ndarray) -> bool:
    """Whether a bright middle lies between two dark sides, with upright edges, as in a chest X-ray."""
    coarse = _thumbnail(grey)
    columns = coarse[20:60].mean(axis=0)
    is_chest = columns[38:58].max() - max(columns[12:40].min(), columns[56:84].min()) > 0.7 * coarse.std()
    down, across = (np.abs(np.diff(coarse[10:-10, 10:-10], axis=axis)).mean() for axis in (0, 1))
    return bool(is_chest and down < 1.05 * across)


def is_negative_chest(grey: np.ndarray) -> bool:
    """Whether both the mediastinum and the abdomen of a chest X-ray are darker than where the lungs usually lie."""
    coarse = _thumbnail(grey)
    columns = coarse[29:72].mean(axis=0)
    dark_middle = columns[40:56].mean() < (columns[17:35].mean() + columns[61:79].mean()) / 2
    return bool(dark_middle and coarse[77:91, 29:67].mean() < coarse[19:48, 14:82].mean())


def bright_threshold(grey: np.ndarray) -> float:
    from skimage.filters import threshold_otsu  # Slow to load, and only pictures need it.

    return float(threshold_otsu(grey))


def _thumbnail(grey: np.ndarray) -> np.ndarray:
    picture = PIL.Image.fromarray(grey.astype(np.float32))
    return np.asarray(picture.resize((_SIDE, _SIDE), PIL.Image.Resampling.BOX))
