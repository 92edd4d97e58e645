"""Transforms that read a scan and its labels."""

import os
from collections.abc import Mapping, Sequence
from functools import partial
from typing import Any

import numpy as np
from monai.config import KeysCollection
from monai.transforms import MapTransform

from monai_lesionseg.errors import InputError
from monai_lesionseg.io.dicom_headers import AXIAL_CT
from monai_lesionseg.io.hounsfield import to_hounsfield
from monai_lesionseg.io.image import Image, Source
from monai_lesionseg.io.memory import from_memory
from monai_lesionseg.io.readers import read_image, read_mask
from monai_lesionseg.measure.regions import Regions
from monai_lesionseg.transforms.tensors import Data, on_scan_grid

IGNORE = "ignore"
"""The label of voxels about which a mask says nothing."""


class LoadScand(MapTransform):
    """Read the image from a path or from memory, or refuse it. The item also gets it as ``scan``.

    An item's ``rescale`` gives the slope and intercept to HU, and its ``affine`` the place of a plain array.
    Its ``series`` is the UID of the one to read, in a folder that holds several. Its ``read`` is a function that
    gives the image at its path, if the caller has begun to read it already.

    Args:
        hounsfield: the image must be a CT, and is given in HU.
    """

    def __init__(self, keys: KeysCollection = "image", *, hounsfield: bool = True) -> None:
        super().__init__(keys)
        self.hounsfield, self.wanted = hounsfield, AXIAL_CT

    def __call__(self, data: Data) -> Data:
        (key,) = self.keys
        if isinstance(data[key], str | os.PathLike | Source):
            read = data.get("read") or partial(read_image, data[key], self.wanted, series=data.get("series", ""))
            scan = read()
            is_reversed = scan.grid.unit is None  # A picture's array has its rows first.
        else:
            scan, is_reversed = from_memory(data[key], data.get("affine"), picture=self.wanted != AXIAL_CT)
        scan = self.accept(scan, data)
        voxels = np.require(scan.voxels, requirements=["C", "W"])
        channels = np.moveaxis(voxels.reshape(*voxels.shape[:3], -1), -1, 0)
        return data | {key: on_scan_grid(channels, scan), "scan": scan, "axes_reversed": is_reversed}

    def accept(self, scan: Image, data: Data) -> Image:
        """The scan in the values that the task expects."""
        return to_hounsfield(scan, data.get("rescale")) if self.hounsfield else scan


class LoadTruthd(MapTransform):
    """Read an item's masks into a label with a channel for each region: 1 inside, 0 outside, -1 where not known.

    An item has ``masks``, each with a ``path`` and the ``labels`` that name its values. Or else the key holds one
    path in the bundle's own coding, ``labels``, as MONAI Label gives it.
    """

    def __init__(self, regions: Regions, labels: Mapping[str, str], keys: KeysCollection = "label") -> None:
        super().__init__(keys)
        self.regions, self.labels = regions, labels
        self.region_of = {plain_name(alias): name for name, aliases in regions.aliases.items() for alias in aliases}

    def __call__(self, data: Data) -> Data:
        (key,) = self.keys
        files = data.get("masks") or [{"path": data[key], "labels": self.labels}]
        return data | {key: on_scan_grid(self.read(files, data["scan"]), data["scan"])}

    def read(self, files: Sequence[Mapping[str, Any]], scan: Image) -> np.ndarray:
        label = np.full((len(self.regions.names), *scan.voxels.shape[:3]), -1, np.int8)
        channels = dict(zip(self.regions.names, label, strict=True))
        for file in files:
            meanings = self._meanings(file["path"], file["labels"])
            values = read_mask(file["path"], scan, allowed=meanings, names=meanings)
            for name in set(meanings.values()) - {IGNORE}:
                table = np.zeros(256, np.int8)
                for value, meaning in meanings.items():
                    table[value] = -1 if meaning == IGNORE else self.regions.contains(name, meaning)
                np.maximum(channels[name], table[values], out=channels[name])
        for inner in filter(self.regions.within.get, self.regions.names):
            channels[inner][(channels[self.regions.within[inner]] == 0) & (channels[inner] > 0)] = 0
        return label

    def _meanings(self, path: str, labels: Mapping[str, str]) -> dict[int, str]:
        """The region that each value of a file stands for."""
        named = {int(value): plain_name(name) for value, name in labels.items() if int(value) != 0}
        if unknown := sorted(set(named.values()) - {*self.region_of, IGNORE}):
            raise InputError(
                f"{path}: the label {unknown[0]!r} does not say which of {', '.join(self.regions.names)} it is. "
                f"Call it one of: {', '.join(self.region_of)}. To learn other labels, train with --own-labels."
            )
        return {value: self.region_of.get(name, IGNORE) for value, name in named.items()}


def plain_name(name: str) -> str:
    return " ".join(name.lower().replace("_", " ").replace("-", " ").split())
