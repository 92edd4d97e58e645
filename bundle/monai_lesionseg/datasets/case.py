"""One labelled image of a data set."""

from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any


@dataclass(frozen=True)
class MaskFile:
    """A label file, and the name of each of its values."""

    path: Path
    labels: Mapping[str, str]


@dataclass(frozen=True)
class Case:
    """An image with its label files.

    Attributes:
        split: None until one is given or assigned.
        weight: how often training draws the case's slices, relative to the usual.
        rescale: the slope and intercept that give HU, for an image whose values are not.
        series: the UID of the image's DICOM series, which tells it from others in the same folder.
    """

    name: str
    patient: str
    image: Path
    masks: tuple[MaskFile, ...]
    split: str | None = None
    weight: float = 1.0
    rescale: tuple[float, float] | None = None
    series: str = ""

    def item(self) -> dict[str, Any]:
        """The case as a datalist holds it, and as the transforms take it."""
        masks = [{"path": str(mask.path), "labels": dict(mask.labels)} for mask in self.masks]
        item: dict[str, Any] = {"case": self.name, "patient": self.patient, "image": str(self.image), "masks": masks}
        if self.weight != 1:
            item["weight"] = self.weight
        if self.rescale:
            item["rescale"] = list(self.rescale)
        if self.series:
            item["series"] = self.series
        return item
