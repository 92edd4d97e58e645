"""Transforms that read files.

Throughout the pipeline, ``image`` is first a path and then the network's input, ``scan`` is the
:class:`Image` as read, and ``mask`` and ``truth`` are on the scan's own grid, in its axial view.
"""

from collections.abc import Mapping, Sequence
from itertools import pairwise
from pathlib import Path
from typing import Any

import numpy as np
from monai.transforms import Transform
from monai.utils import ensure_tuple
from torch import nn

from monai_lesionseg.errors import InputError, reading
from monai_lesionseg.io.dicom_headers import AXIAL_CT
from monai_lesionseg.io.files import File
from monai_lesionseg.io.hounsfield import to_hounsfield
from monai_lesionseg.io.image import Image
from monai_lesionseg.io.readers import read_image, read_mask
from monai_lesionseg.io.weights import read_fitting_weights, sha256_of

type Data = dict[str, Any]


class CheckWeightsd(Transform):
    """Refuse weights that do not fit the network, and note their ``weights_sha256`` for the report.

    This is a transform because MONAI Label loads the weights itself, from the request's ``model_filename``,
    and would answer with random ones where they do not fit.
    """

    def __init__(self, network: nn.Module, path: str) -> None:
        self.network, self.path = network, Path(path)
        self.digests: dict[object, str] = {}

    def __call__(self, data: Data) -> Data:
        path = self.path.with_name(ensure_tuple(data.get("model_filename") or self.path.name)[0])
        with reading(path, "weights"):
            stamp = File(path).stamp()
        if stamp not in self.digests:
            read_fitting_weights(self.network, path)
            self.digests[stamp] = sha256_of(path)
        return data | {"weights_sha256": self.digests[stamp]}


class LoadScand(Transform):
    """Read ``image`` into ``scan``, or refuse it. An item's ``rescale`` gives the slope and intercept to HU.

    Args:
        hounsfield: the image must be a CT, and is given in HU.
    """

    def __init__(self, *, hounsfield: bool = True) -> None:
        self.hounsfield, self.wanted = hounsfield, AXIAL_CT

    def __call__(self, data: Data) -> Data:
        scan = read_image(data["image"], self.wanted)
        if self.hounsfield:
            scan = to_hounsfield(scan, data.get("rescale"))
        return data | {"scan": scan}


class LoadTruthd(Transform):
    """Read an item's label files into ``truth``: a bool volume for each region that they speak of.

    An item has ``masks``, each with a ``path`` and the ``labels`` that name its values, or else one ``label``
    path in the bundle's own coding, as MONAI Label gives it.

    Args:
        regions: for each output channel, the label names that belong to it.
        labels: the bundle's own coding.
        nested: each region lies within the one before, as infection lies within lung.
    """

    def __init__(self, regions: Mapping[str, Sequence[str]], labels: Mapping[str, str], *, nested: bool) -> None:
        self.regions, self.labels, self.nested = list(regions), labels, nested
        self.region_of = {_plain(name): index for index, names in enumerate(regions.values()) for name in names}

    def __call__(self, data: Data) -> Data:
        files = data.get("masks") or [{"path": data["label"], "labels": self.labels}]
        return data | {"truth": self.read_regions(files, data["scan"])}

    def read_regions(self, files: Sequence[Mapping[str, Any]], scan: Image) -> dict[str, np.ndarray]:
        truth: dict[str, np.ndarray] = {}
        for file in files:
            indices = self._region_indices(file["path"], file["labels"])
            values = read_mask(file["path"], scan, allowed=indices)
            for index in set(indices.values()):
                members = [value for value, own in indices.items() if own == index or (self.nested and own > index)]
                region = np.isin(np.arange(256), members)[values]
                name = self.regions[index]
                truth[name] = truth[name] | region if name in truth else region
        known = [name for name in self.regions if name in truth]
        if self.nested:
            for outer, inner in pairwise(known):
                truth[inner] &= truth[outer]
        return {name: truth[name] for name in known}

    def _region_indices(self, path: str, labels: Mapping[str, str]) -> dict[int, int]:
        named = {int(value): _plain(name) for value, name in labels.items() if int(value) != 0}
        if unknown := sorted(set(named.values()) - set(self.region_of)):
            raise InputError(
                f"{path}: the label {unknown[0]!r} does not say which of {', '.join(self.regions)} it is. "
                f"Call it one of: {', '.join(self.region_of)}."
            )
        return {value: self.region_of[name] for value, name in named.items()}


class LoadOtherMaskd(LoadTruthd):
    """Read an item's ``other_mask``, another tool's, into ``predicted`` in the same way."""

    def __call__(self, data: Data) -> Data:
        return data | {"predicted": self.read_regions([data["other_mask"]], data["scan"])}


class LoadGivenMasksd(Transform):
    """Read an item's optional ``lung_mask`` into ``outer_region``, and its ``lobes`` into ``lobe_mask``."""

    def __call__(self, data: Data) -> Data:
        data = dict(data)
        if data.get("lung_mask"):
            data["outer_region"] = read_mask(data["lung_mask"], data["scan"], allowed=range(1, 6))
        if data.get("lobes"):
            data["lobe_mask"] = read_mask(data["lobes"], data["scan"])
        return data


def _plain(name: str) -> str:
    return " ".join(name.lower().replace("_", " ").replace("-", " ").split())
