"""PNG and JPEG files."""

import io

import numpy as np
from PIL import Image, ImageOps

from monai_lesionseg.errors import reading
from monai_lesionseg.io.files import File
from monai_lesionseg.io.grid import LPS_TO_RAS, Grid

LABEL_COLOURS = [(0, 0, 0), (86, 180, 233), (0, 200, 140), (255, 110, 30), (240, 228, 66), (204, 121, 167)]
"""By label value, from the Okabe-Ito palette for colour-blind readers. Higher labels repeat them."""


def colour_of(label: int) -> tuple[int, int, int]:
    return LABEL_COLOURS[1 + (label - 1) % (len(LABEL_COLOURS) - 1) if label else 0]


PALETTE = [part for label in range(256) for part in colour_of(label)]


def read_picture(file: File, *, indices: bool = False) -> tuple[np.ndarray, Grid]:
    """The picture as a viewer shows it, as ``(width, height, 1)``, with a last axis of three if it has colour.

    Args:
        indices: give a palette picture's indices, as masks need, instead of its colours.
    """
    with reading(file, "a picture"), file.open() as stream, Image.open(stream, formats=["PNG", "JPEG"]) as opened:
        Grid.checked(file, opened.size, LPS_TO_RAS, None)
        picture = ImageOps.exif_transpose(opened)
        if picture.mode not in ("L", "I", "I;16") and not (indices and picture.mode == "P"):
            picture = picture.convert("RGB")
        pixels = np.asarray(picture)
    if pixels.ndim == 3 and (pixels == pixels[..., :1]).all():
        pixels = pixels[..., 0]
    return pixels[None].swapaxes(0, 2), Grid((*picture.size, 1), LPS_TO_RAS, None)


def encode_label_picture(labels: np.ndarray) -> bytes:
    """``(height, width)`` labels as a palette PNG whose indices are the labels."""
    picture, buffer = Image.fromarray(labels), io.BytesIO()
    picture.putpalette(PALETTE)
    picture.save(buffer, "PNG")
    return buffer.getvalue()
