"""What the anatomy in a chest CT says about its directions and its size, whatever its header claims.

Everything here works on a coarse copy of the axial view, and finds the lungs by a threshold. So it needs no network,
and its answers do not change with the weights. Each sign is positive if the anatomy agrees with the header, negative
if it disagrees, and near zero if the scan does not show enough to tell.
"""

from dataclasses import dataclass
from functools import cached_property
from typing import Self

import numpy as np
from scipy import ndimage

from monai_lesionseg.io.appearance import row_spans
from monai_lesionseg.measure.body import TISSUE_HU, body_box
from monai_lesionseg.measure.boxes import bounding_box

_CELLS_ACROSS, _SLICES = 80, 40
_IN_PLANE = np.pad(ndimage.generate_binary_structure(2, 1)[None], ((1, 1), (0, 0), (0, 0)))


@dataclass(frozen=True, eq=False)
class Anatomy:
    """A coarse chest CT, cropped to the body.

    Attributes:
        hu: ``(slices, rows, columns)``.
        lung: the aerated lung.
        spacing: the size of a cell in mm, according to the header.
        open_faces: for each axis, how much of the scan's first and last plane is tissue.
    """

    hu: np.ndarray
    lung: np.ndarray
    spacing: np.ndarray
    open_faces: np.ndarray

    @classmethod
    def of(cls, hu: np.ndarray, spacing: np.ndarray) -> Self:
        """Sample a scan in the axial view."""
        faces = [[(np.moveaxis(hu, axis, 0)[end, ::4, ::4] > TISSUE_HU).mean() for end in (0, -1)] for axis in range(3)]
        body = hu[:, *body_box(hu)]
        slices = np.linspace(0, len(body) - 1, min(len(body), _SLICES)).round().astype(int)
        steps = [max(1, round(n / _CELLS_ACROSS)) for n in body.shape[1:]]
        coarse = body[slices, :: steps[0], :: steps[1]]
        slice_step = max(1, slices[-1]) / max(1, len(slices) - 1)
        return cls(coarse, _aerated_lung(coarse), spacing * [slice_step, *steps], np.array(faces))

    @cached_property
    def box(self) -> tuple[slice, slice, slice]:
        return bounding_box(self.lung)

    @property
    def lung_size_mm(self) -> np.ndarray:
        """The height, depth and width of both lungs together."""
        return self.spacing * [side.stop - side.start for side in self.box]

    @property
    def shows_lungs(self) -> bool:
        """Whether the threshold found the lungs. It loses them where the field of view cuts the chest wall open."""
        if self.lung.mean(axis=(1, 2)).max() < 0.05:
            return False
        air = self.hu[self.box[0]] < TISSUE_HU
        lost = air & ~_enclosed(air) & self.lung.any(axis=0)
        return bool(lost.sum() < 0.15 * self.lung.sum())

    @property
    def is_long(self) -> bool:
        """Whether the scan shows a good part of the lungs' height, and not just a few slices or the bases."""
        slices = len(self._both_lungs) or self.box[0].stop - self.box[0].start
        return bool(len(self.hu) > 4 and slices * self.spacing[0] > 0.35 * self.lung_size_mm[1:].max())

    def cut_ends(self, share: float = 0.05) -> set[str]:
        """The ends of the scan, ``"top"`` and ``"bottom"``, that show this share of the lungs' largest section."""
        areas = self.lung.sum(axis=(1, 2))
        return {name for name, area in (("bottom", areas[0]), ("top", areas[-1])) if area >= share * areas.max()}

    def slices_cross_the_body(self) -> float:
        """A scan ends by cutting through the body at the neck and the belly, and has air on the other sides."""
        if len(self.hu) == 1 or self.open_faces[0].max() > 0.4:  # A scan that is cropped has tissue on every side.
            return 0
        return float(self.open_faces[0].max() - self.open_faces[1:].min(axis=1).max())

    def separation(self, axis: int) -> float:
        """How clearly the lung falls into two parts along an axis, from 0 to 1."""
        return float(self._valley(axis).max())

    def spine_is_behind(self) -> float:
        """On the midline, the spine is bone in every slice, unlike the breastbone or a heart full of contrast agent."""
        strip = self.hu[self.box[0], :, self._middle_columns]
        body = np.flatnonzero(ndimage.binary_opening((strip > TISSUE_HU).mean(axis=(0, 2)) > 0.5, np.ones(4)))
        if not body.size:
            return 0
        muscle = np.percentile(self.hu[self.hu > TISSUE_HU], 60)
        bone = (strip[:, body[0] : body[-1] + 1] > muscle + 90).any(axis=2).mean(axis=0) ** 3
        front, back = (side[: len(bone) // 3].sum() for side in (bone, bone[::-1]))
        sign = float((back - front) / (back + front + len(bone) / 100))
        # Lungs that are solid at the back no longer reach the spine, and their shape would mislead.
        reaches_both_walls = self.box[1].stop - self.box[1].start > 0.7 * len(bone)
        return sign + 4 * self._gap_varies_in_front() if reaches_both_walls else sign

    def trachea_is_above(self) -> float:
        """The trachea is a narrow column of air in the middle of the upper chest, with nothing like it lower down."""
        slices, rows, _ = self.box
        parts, _ = ndimage.label(self.hu < -700, _IN_PLANE)
        areas = np.bincount(parts.ravel()) * self.spacing[1:].prod() / self.lung_size_mm[2] ** 2
        quarter = (rows.stop - rows.start) // 4
        tubes = ((areas > 0.001) & (areas < 0.012))[parts[:, rows.start + quarter : rows.stop - quarter]]
        has_tube = tubes[slices, :, self._middle_columns].any(axis=(1, 2))
        return -_first_less_last_third(has_tube)

    def lungs_widen_downwards(self) -> float:
        """The rib cage is a cone: the change in the lungs' outer width from the upper slices to the lower ones."""
        spans = row_spans(self._both_lungs.any(axis=1)).sum(axis=1)
        return _first_less_last_third(spans) / spans.max() if len(spans) else 0

    def heart_is_left(self) -> float:
        """In the front of the lower chest, the heart leaves less room for the left lung than for the right."""
        _, rows, columns = self.box
        lung = self._both_lungs[: 2 * len(self._both_lungs) // 3, rows.start : (rows.start + rows.stop) // 2]
        between = (row_spans(lung) & ~lung).sum(axis=(0, 1))
        right, left = (side.sum() for side in np.split(between, [(columns.start + columns.stop) // 2]))
        return float((left - right) / max(1, left + right))

    def _gap_varies_in_front(self) -> float:
        """The spine keeps the lungs evenly apart, while the gap in front changes with the heart."""
        lung = self._both_lungs[:, self.box[1]]
        gaps = (row_spans(lung) & ~lung).sum(axis=2) / (self.box[2].stop - self.box[2].start)
        has_both = np.all([side.any(axis=2) for side in np.split(lung, [self._midline], axis=2)], axis=0)
        third = lung.shape[1] // 3
        front, back = (gaps[:, ::way][:, :third][has_both[:, ::way][:, :third]] for way in (1, -1))
        return float(front.std() - back.std()) if front.size and back.size else 0

    def _valley(self, axis: int) -> np.ndarray:
        """How far the lung's profile along an axis falls below the peaks on both sides, as a share of the highest."""
        profile = ndimage.uniform_filter1d(np.moveaxis(self.lung, axis, 0).sum(axis=(1, 2), dtype=float), 3)
        rim = np.minimum(np.maximum.accumulate(profile), np.maximum.accumulate(profile[::-1])[::-1])
        return (rim - profile) / profile.max()

    @cached_property
    def _midline(self) -> int:
        """The column between the lungs, or the middle of the body if only one lung has air."""
        valley = self._valley(2)
        return round(np.flatnonzero(valley >= 0.8 * valley.max()).mean()) if valley.max() > 0.25 else len(valley) // 2

    @property
    def _middle_columns(self) -> slice:
        reach = max(1, (self.box[2].stop - self.box[2].start) // 12)
        return slice(max(0, self._midline - reach), self._midline + reach + 1)

    @cached_property
    def _both_lungs(self) -> np.ndarray:
        """The slices of ``lung`` that show some of each side."""
        sides = np.array([side.sum(axis=(1, 2)) for side in np.split(self.lung, [self._midline], axis=2)])
        return self.lung[(sides > 0.15 * sides.max(axis=1, keepdims=True)).all(axis=0)]


def _enclosed(dark: np.ndarray) -> np.ndarray:
    """The parts of a bool volume that do not reach the edge of their slice."""
    parts, count = ndimage.label(dark, _IN_PLANE)
    is_inside = np.arange(count + 1) > 0
    is_inside[parts[:, [0, -1]]] = is_inside[parts[:, :, [0, -1]]] = False
    return is_inside[parts]


def _aerated_lung(hu: np.ndarray) -> np.ndarray:
    """The large spaces of air within the body. Airways and bowel gas are too thin or too small to remain."""
    air = ndimage.binary_opening(_enclosed(hu < TISSUE_HU + 100), _IN_PLANE)
    parts, _ = ndimage.label(air)
    sizes = np.bincount(parts.ravel())
    sizes[0] = 0
    return (sizes > 0.1 * sizes.max())[parts]


def _first_less_last_third(values: np.ndarray) -> float:
    """The mean of the first third less the mean of the last third."""
    third = max(1, len(values) // 3)
    return float(values[:third].mean() - values[-third:].mean())
