"""The shapes that are drawn over a scan, and their colours."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Literal

import numpy as np

from monai_lesionseg.io.pictures import colour_of
from monai_lesionseg.io.region_names import CHEST_NAMES, LOBE_INITIALS
from monai_lesionseg.measure.sides import INFECTION, RIGHT

_CODES_PER_LOBE = INFECTION + 1

_RIGHT_LUNG_COLOUR = (150, 100, 255)
"""To a red-green blind reader the palette's green is a grey, which a thin line on a CT cannot afford."""


@dataclass(frozen=True)
class Region:
    """What is drawn as one shape.

    Attributes:
        kind: a lung gets a thin line, a lesion a thick one, and a lobe its name and its borders with other lobes.
        codes: the values of a mask that belong to it. The first is the label that it has on its own.
    """

    name: str
    kind: Literal["lung", "lesion", "lobe"]
    colour: tuple[int, int, int]
    codes: tuple[int, ...]


def label_regions(labels: Mapping[str, str]) -> list[Region]:
    """The regions of a task other than the chest, in which every label is a lesion."""
    return [Region(labels[value], "lesion", colour_of(int(value)), (int(value),)) for value in sorted(labels, key=int)]


def chest_regions(*, lobes: bool = False) -> list[Region]:
    """The regions of a chest mask, or of one that went through :func:`with_lobes`, in the order they are drawn in."""
    initials = LOBE_INITIALS if lobes else {}
    offsets = [_CODES_PER_LOBE * lobe for lobe in (0, *initials)]
    regions = [
        Region(name, "lobe", (255, 255, 255), tuple(range(_CODES_PER_LOBE * lobe, _CODES_PER_LOBE * (lobe + 1))))
        for lobe, name in initials.items()
    ]
    for label, name in CHEST_NAMES.items():
        colour = _RIGHT_LUNG_COLOUR if label == RIGHT else colour_of(label)
        codes = tuple(label + offset for offset in offsets)
        regions.append(Region(name, "lesion" if label == INFECTION else "lung", colour, codes))
    return regions


def with_lobes(mask: np.ndarray, lobes: np.ndarray) -> np.ndarray:
    """A chest mask and a lobe mask as one, which weighs little more than either."""
    return mask + _CODES_PER_LOBE * lobes


def palette_of(regions: Sequence[Region]) -> list[int]:
    """The regions' colours by label, as a picture's palette."""
    colours = {region.codes[0]: region.colour for region in regions}
    return [part for label in range(max(colours) + 1) for part in colours.get(label, (0, 0, 0))]
