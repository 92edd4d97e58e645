"""One labelled image of a data set."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any


@dataclass(frozen=True)
class MaskFile:
    """A label file, the name of each of its values, and for a label that lies within another, the name of that one."""

    path: Path
    labels: Mapping[str, str]
    within: Mapping[str, str] = field(default_factory=dict)


@dataclass(frozen=True)
class Case:
    """An image with its label files.

    Attributes:
        split: None until one is given or assigned.
        weight: how often training draws the case's slices, relative to the usual.
        rescale: the slope and intercept that give HU, for an image whose values are not.
        series: the UID of the image's DICOM series, which tells it from others in the same folder.
        further_images: the files of the channels after the first.
        channels: the names of the channels, if the data set gives them.
        problem: why the case cannot be used, as far as the layout shows it.
    """

    name: str
    patient: str
    image: Path
    masks: tuple[MaskFile, ...]
    split: str | None = None
    weight: float = 1.0
    rescale: tuple[float, float] | None = None
    series: str = ""
    further_images: tuple[Path, ...] = ()
    channels: tuple[str, ...] = ()
    problem: str = ""

    def item(self) -> dict[str, Any]:
        """The case as a datalist holds it, and as the transforms take it."""
        masks = [
            {"path": str(mask.path), "labels": dict(mask.labels)}
            | ({"within": dict(mask.within)} if mask.within else {})
            for mask in self.masks
        ]
        optional = {
            "weight": self.weight != 1 and self.weight,
            "rescale": list(self.rescale or ()),
            "series": self.series,
            "further_images": list(map(str, self.further_images)),
            "channel_names": list(self.channels),
            "problem": self.problem,
        }
        item = {"case": self.name, "patient": self.patient, "image": str(self.image), "masks": masks}
        return item | {key: value for key, value in optional.items() if value}
