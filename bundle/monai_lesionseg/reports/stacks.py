"""The slices of a scan and of its mask, packed for the viewer's script."""

import base64
import math
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import Any, Self

import numpy as np
from isal import isal_zlib

from monai_lesionseg.measure.boxes import bounding_box
from monai_lesionseg.reports.views import data_url, encode, windowed

type Planes = Sequence[np.ndarray] | np.ndarray

MARGIN_MM = 10
"""How much is shown around the mask, so that lung which it missed can be seen."""

MAX_SLICE_SIDE, MAX_PICTURE_SIDE = 768, 2048
"""Larger planes are shown with every second or third pixel."""

PAGE_BYTES, PAGE_SLICES = 7_300_000, 260
"""What the stacks of one page may weigh, which leaves room for the rest in 8 MB. More slices may weigh more."""

_ENCODINGS = [(shrink, quality) for shrink in (1, 2, 4) for quality in (92, 88, 84, 80, 76, 72, 66, 60, 50, 40)]
"""From best to smallest: the factor that a picture shrinks by, and its JPEG quality."""


@dataclass(frozen=True)
class Frame:
    """The part of a scan, in the axial view, that a page shows.

    Attributes:
        slices: the indices of the slices that are shown, from the head down.
        spacing: the mm between the slices, rows and columns that are shown.
        total: how many slices the scan has.
    """

    slices: range
    rows: slice
    columns: slice
    spacing: tuple[float, ...]
    total: int

    @classmethod
    def around(cls, mask: np.ndarray, spacing: Sequence[float], *, through: int, crop: bool) -> Self:
        """Frame a mask. Slices are left out only as far as the rest stay within 1 mm of each other.

        Args:
            through: a slice that is never left out.
            crop: whether to cut away the rows and columns that lie far from the mask.
        """
        box, whole = bounding_box(mask), [range(size) for size in mask.shape]
        margins = [math.ceil(MARGIN_MM / mm) for mm in spacing]
        near = [axis[max(0, s.start - m) : s.stop + m] for axis, s, m in zip(whole, box, margins, strict=True)]
        slices, rows, columns = near if box[0].stop else whole
        if not crop:
            rows, columns = whole[1:]
        skip = max(1, int(1.001 / spacing[0]))
        step = math.ceil(max(len(rows), len(columns)) / (MAX_SLICE_SIDE if len(mask) > 1 else MAX_PICTURE_SIDE))
        return cls(
            slices[(through - slices.start) % skip :: skip][::-1],
            slice(rows.start, rows.stop, step),
            slice(columns.start, columns.stop, step),
            (spacing[0] * skip, spacing[1] * step, spacing[2] * step),
            len(mask),
        )

    def planes(self, volume: np.ndarray) -> list[np.ndarray]:
        """Views of the shown part of each shown slice."""
        return [volume[z, self.rows, self.columns] for z in self.slices]

    @property
    def numbers(self) -> list[int]:
        """The number that a reader sees for each shown slice. The slice nearest the head is 1."""
        return [self.total - z for z in self.slices]


def pack_stack(
    frame: Frame, planes: Planes, codes: Iterable[np.ndarray], window: Sequence[float], share: float = 1
) -> dict[str, Any]:
    """One scan for the viewer: a JPEG of each plane, and the mask's codes without loss.

    Args:
        share: how much of the page's size this stack may take.
    """
    deflate = isal_zlib.compressobj(1)
    packed = b"".join([*(deflate.compress(np.ascontiguousarray(plane).data) for plane in codes), deflate.flush()])
    allowed = 3 / 4 * share * PAGE_BYTES * max(1, len(planes) / PAGE_SLICES)  # Base64 writes three bytes as four.
    shrink, quality = _best_encoding(planes, window, (allowed - len(packed)) / len(planes))
    pictures = (windowed(plane, window).reduce(shrink) for plane in planes)
    return {
        "pictures": [data_url(encode(picture, "JPEG", quality=quality)) for picture in pictures],
        "data": {
            "shape": [len(planes), *planes[0].shape[:2]],
            "spacing": frame.spacing,
            "numbers": frame.numbers,
            "total": frame.total,
            "codes": base64.b64encode(packed).decode(),
        },
    }


def _best_encoding(planes: Planes, window: Sequence[float], bytes_each: float) -> tuple[int, int]:
    """The best encoding in which a sample of the planes fits. Noise decides their size, so it must be tried."""
    if bytes_each > planes[0].size:
        return _ENCODINGS[0]
    sample = [windowed(planes[int((n + 0.5) * len(planes) / 10)], window) for n in range(10)]

    def fits(encoding: tuple[int, int]) -> bool:
        sizes = [len(encode(picture.reduce(encoding[0]), "JPEG", quality=encoding[1])) for picture in sample]
        return sum(sizes) <= bytes_each * len(sample)

    return next(filter(fits, _ENCODINGS), _ENCODINGS[-1])
