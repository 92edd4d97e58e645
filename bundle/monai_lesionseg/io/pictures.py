"""PNG, JPEG, TIFF and BMP files."""

import functools
import io
from collections.abc import Sequence

import numpy as np
from PIL import Image, ImageOps, ImageSequence

from monai_lesionseg.errors import InputError, reading
from monai_lesionseg.io.files import File
from monai_lesionseg.io.grid import LPS_TO_RAS, Grid

LABEL_COLOURS = [(0, 0, 0), (86, 180, 233), (0, 200, 140), (255, 110, 30), (240, 228, 66), (204, 121, 167)]
"""By label value, from the Okabe-Ito palette for colour-blind readers. Higher labels repeat them."""

_FORMATS = ["PNG", "JPEG", "TIFF", "BMP"]
_TIFF_PHOTOMETRIC, _WHITE_IS_ZERO = 262, 0


def colour_of(label: int) -> tuple[int, int, int]:
    return LABEL_COLOURS[1 + (label - 1) % (len(LABEL_COLOURS) - 1) if label else 0]


PALETTE = [part for label in range(256) for part in colour_of(label)]


def read_picture(file: File, *, labels: bool = False) -> tuple[np.ndarray, Grid]:
    """The picture as a viewer shows it, as ``(width, height, 1)``, with a last axis of three if it has colour.

    Args:
        labels: it is a mask, so give a palette's indices instead of its colours, and clean a JPEG's fringes.
    """
    with reading(file, "a picture"), file.open() as stream, Image.open(stream, formats=_FORMATS) as opened:
        Grid.checked(file, opened.size, LPS_TO_RAS, None)
        if opened.format == "TIFF":
            _require_one_page(file, opened)
        ImageOps.exif_transpose(opened, in_place=True)
        if labels and opened.format == "JPEG":
            pixels = _without_fringes(file, np.asarray(opened.convert("L")))
        else:
            pixels = np.asarray(opened) if labels and opened.mode == "P" else _as_shown(opened)
    return as_voxels(pixels), _grid_of(*pixels.shape[1::-1])


@functools.lru_cache
def _grid_of(width: int, height: int) -> Grid:
    """Pictures of one size share a grid, since working out its geometry takes as long as decoding a small one."""
    return Grid((width, height, 1), LPS_TO_RAS, None)


def as_voxels(pixels: np.ndarray) -> np.ndarray:
    """``(height, width[, 3])`` on a picture's grid, without the colour axis if all three are the same."""
    if pixels.ndim == 3 and all((part == part[..., :1]).all() for part in (pixels[::8, ::8], pixels)):
        pixels = pixels[..., 0]
    return pixels[None].swapaxes(0, 2)


def _require_one_page(file: File, tiff: Image.Image) -> None:
    size = tiff.size
    if any(page.tell() and page.size == size for page in ImageSequence.Iterator(tiff)):  # Smaller ones are previews.
        raise InputError(f"{file}: it has several pages. Save each as a picture of its own, or a volume as NIfTI.")
    tiff.seek(0)


def _as_shown(picture: Image.Image) -> np.ndarray:
    if picture.mode[0] in "IF":  # Grey, deeper than 8 bits.
        pixels = np.asarray(picture).astype(np.float32)
        # Pillow turns such a TIFF round only at 8 bits.
        is_inverted = getattr(picture, "tag_v2", {}).get(_TIFF_PHOTOMETRIC) == _WHITE_IS_ZERO
        return pixels.max() - pixels if is_inverted else pixels
    if picture.has_transparency_data:
        picture = Image.alpha_composite(Image.new("RGBA", picture.size, "black"), picture.convert("RGBA"))
    mode = "L" if picture.mode in ("1", "L") else "RGB"
    return np.asarray(picture if picture.mode == mode else picture.convert(mode))


def _without_fringes(file: File, grey: np.ndarray) -> np.ndarray:
    """JPEG blurs a black and white mask at its edges, and destroys any other."""
    if 0 < grey.max() < 200 or ((grey > 64) & (grey < 192)).mean() > 0.02:
        raise InputError(f"{file}: a JPEG mask must be black and white, and this one is not. Save it as PNG.")
    return (grey > 127) * np.uint8(255)


def encode_label_picture(labels: np.ndarray, palette: Sequence[int] = PALETTE) -> bytes:
    """``(height, width)`` labels as a palette PNG whose indices are the labels."""
    picture, buffer = Image.fromarray(labels), io.BytesIO()
    picture.putpalette(palette)
    picture.save(buffer, "PNG", compress_level=1)
    return buffer.getvalue()


def encode_percent_picture(percentages: np.ndarray) -> bytes:
    """A palette PNG whose indices are the percentages, shown from black to white."""
    return encode_label_picture(percentages, [round(2.55 * percent) for percent in range(101) for _ in range(3)])
