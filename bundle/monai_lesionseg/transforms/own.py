"""Transforms for a user's own kind of images. What they take and do is planned from the training data."""

import os
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np
import torch
from monai.config import KeysCollection
from monai.data import MetaTensor

from monai_lesionseg.errors import InputError
from monai_lesionseg.io.appearance import coloured_share, sample_of
from monai_lesionseg.io.channels import join_channels, read_channels
from monai_lesionseg.io.dicom_headers import Wanted
from monai_lesionseg.io.discovery import single_source
from monai_lesionseg.io.image import Image, Source
from monai_lesionseg.io.memory import from_memory
from monai_lesionseg.transforms.load import LoadScand
from monai_lesionseg.transforms.tensors import Data, on_scan_grid
from monai_lesionseg.transforms.working_grid import ToWorkingGridd

PLANES = ("axial", "coronal", "sagittal")
"""The slices that result from cutting along each axis of a scan."""

CT_VOLUME, OTHER_VOLUME = "a volume with air in HU", "a volume without air in HU"
GREY_PICTURE, COLOUR_PICTURE = "a grey picture", "a colour picture"

_DEVIATIONS = (-3, 5)  # Lesions and contrast agents lie far out on the bright side.


def possible_kinds(scan: Image) -> set[str]:
    """The kind of an image, or both kinds that it may be of where it lies between two."""
    if scan.grid.unit is None:
        share = coloured_share(scan.voxels, 6)
        return {kind for kind, fits in ((GREY_PICTURE, share <= 0.5), (COLOUR_PICTURE, share >= 0.01)) if fits}
    darkest = sample_of(scan.voxels, 64).min()
    return {kind for kind, fits in ((CT_VOLUME, darkest < 0), (OTHER_VOLUME, darkest > -800)) if fits}


class LoadOwnScand(LoadScand):
    """Read an image of any modality with all its channels, or refuse one of a kind that training has not seen.

    The channels are the fourth axis of one file, the files ``CASE_0000``, ``CASE_0001`` and so on, an item's
    ``further_images``, or a list of images. The first is the ``scan`` that reports show.

    Args:
        modalities: the DICOM modalities that it takes.
        volumes: it takes DICOM as series, and not as single pictures.
        channels: the names of the channels, or None to take any number. A colour picture counts as one.
        kinds: those of :func:`possible_kinds` that it takes, or None for all.
    """

    def __init__(
        self,
        modalities: Sequence[str],
        *,
        volumes: bool = True,
        channels: Sequence[str] | None = ("image",),
        kinds: Sequence[str] | None = None,
        keys: KeysCollection = "image",
    ) -> None:
        super().__init__(keys, hounsfield=False)
        self.channels, self.kinds = channels, kinds
        self.wanted = Wanted(tuple(modalities), any_series=volumes, channels=len(channels or ()))

    def __call__(self, data: Data) -> Data:
        (key,) = self.keys
        images, is_reversed = self._read(data[key], data)
        if rescale := data.get("rescale"):
            images = [replace(own, voxels=own.voxels * np.float32(rescale[0]) + rescale[1]) for own in images]
        self._check(images)
        channels = np.concatenate([np.moveaxis(own.voxels.reshape(*own.voxels.shape[:3], -1), -1, 0) for own in images])
        scan = replace(images[0], voxels=channels[0]) if images[0].voxels.ndim == 3 else images[0]
        if scan.grid.is_placeholder and scan.source.format != "dicom":
            doubt = "The header gives voxels of 1 mm from the origin. If that is a placeholder, the volumes are wrong."
            scan = replace(scan, warnings=(*scan.warnings, doubt))
        return data | {key: on_scan_grid(channels, scan), "scan": scan, "axes_reversed": is_reversed}

    def _read(self, given: Any, data: Data) -> tuple[list[Image], bool]:
        """Each channel, and whether the array of the first has its axes in reverse."""
        parts = list(given) if isinstance(given, list | tuple) else [given, *data.get("further_images", ())]
        images, are_reversed = [], []
        for part in parts:
            if isinstance(part, str | os.PathLike | Source):
                source = part if isinstance(part, Source) else single_source(part, self.wanted, data.get("series", ""))
                if source is not part and len(parts) == 1:
                    (source,) = join_channels([source], self.wanted.channels)
                images += read_channels(source)
                are_reversed.append(images[-1].grid.unit is None)
            else:
                for channel in _split(part) if len(parts) == 1 else [part]:
                    image, is_reversed = from_memory(channel, data.get("affine"), picture=not self.wanted.is_series)
                    images.append(image)
                    are_reversed.append(is_reversed)
        return images, are_reversed[0]

    def _check(self, images: Sequence[Image]) -> None:
        scan = images[0]
        if self.channels and len(images) != len(self.channels):
            wanted, count = f"{len(self.channels)}: {', '.join(self.channels)}", len(images)
            how = " Give them in that order, on a fourth axis or as files that end in _0000, _0001 and so on."
            raise InputError(
                f"{scan.source}: it has {count} channel{'s' * (count > 1)}, and this model takes {wanted}."
                + (how if len(self.channels) > 1 else " Save that one on its own.")
            )
        for other in images[1:]:
            if not other.grid.matches(scan.grid):
                raise InputError(f"{other.source}: it is not on the grid of {scan.source}. Resample it to that.")
        if images[1:] and (coloured := [own for own in images if own.voxels.ndim > 3]):
            raise InputError(f"{coloured[0].source}: it has colour, and is one channel of several. Save it in grey.")
        if all(own.voxels.min() == own.voxels.max() for own in images):
            raise InputError(f"{scan.source}: the image is blank.")
        if self.kinds and (kinds := possible_kinds(scan)).isdisjoint(self.kinds):
            kind = kinds.pop() if len(kinds) == 1 else "a picture" if scan.grid.unit is None else "a volume"
            raise InputError(
                f"{scan.source}: it is {kind}, and each image that this model was trained on was "
                f"{' or '.join(self.kinds)}. Check the file, and --bundle."
            )


def _split(image: Any) -> list[Any]:
    """The channels of a volume in memory. MONAI puts them first, and nibabel and NIfTI last."""
    if len(getattr(image, "shape", ())) != 4:
        return [image]
    if isinstance(image, MetaTensor) and image.shape[:3] != tuple(image.meta.get("spatial_shape", ())):
        return [image[n : n + 1] for n in range(len(image))]
    return [getattr(image, "slicer", image)[..., n] for n in range(image.shape[3])]


class ToOwnGridd(ToWorkingGridd):
    """A working grid whose slices may lie in any plane, and whose channels are each scaled on their own.

    Args:
        plane: ``"axial"``, ``"coronal"`` or ``"sagittal"``.
        windows: for each channel, the values that become 0 and 1, or None to go by that channel's mean and
            standard deviation in each image. Without ``windows``, all channels share the ``window``.

    The other arguments are those of :class:`ToWorkingGridd`.
    """

    def __init__(
        self,
        keys: KeysCollection = "image",
        *,
        size: Sequence[int] | None,
        window: Sequence[float] | None,
        windows: Sequence[Sequence[float] | None] | None = None,
        plane: str = "axial",
        crop_to_body: bool = False,
        channels: int = 1,
        context_mm: float = 0,
        tile: bool = False,
    ) -> None:
        super().__init__(
            keys,
            size=size,
            window=window,
            crop_to_body=crop_to_body,
            channels=channels,
            context_mm=context_mm,
            tile=tile,
        )
        if plane not in PLANES:
            raise InputError(f"{plane!r}: there is no such plane. Choose from {', '.join(PLANES)}.")
        self.windows, self.plane = windows, plane

    def __call__(self, data: Data) -> Data:
        (key,), order = self.keys, axes_for(self.plane)
        voxels, affine = (
            data[key].as_tensor().permute(0, *(axis + 1 for axis in order)),
            data[key].affine[:, [*order, 3]],
        )
        if not self.windows:
            return super().__call__(data | {key: MetaTensor(voxels, affine)})
        parts = [
            ToWorkingGridd(
                key,
                size=self.size,
                window=window or _usual_range(channel.numpy()),
                crop_to_body=False,
                channels=self.channels // len(voxels),
                context_mm=self.context_mm,
                tile=self.tile,
            )(data | {key: MetaTensor(channel[None], affine)})
            for channel, window in zip(voxels, self.windows, strict=True)
        ]
        return parts[0] | {key: MetaTensor(torch.cat([part[key].as_tensor() for part in parts]), parts[0][key].affine)}

    def scaling(self) -> list[str]:
        """In words, what becomes 0 and 1 in each channel."""
        relative = "{} to +{} standard deviations about the mean of the image's values above its lowest"
        relative = relative.format(*_DEVIATIONS) if self.windows else "the image's 0.5th to 99.5th percentile"
        return ["{:g} to {:g}".format(*window) if window else relative for window in self.windows or [self.window]]


def axes_for(plane: str) -> list[int]:
    """A scan's axes in the order of slices, rows and columns."""
    return sorted(range(3), key=lambda axis: axis != PLANES.index(plane))


def _usual_range(channel: np.ndarray) -> tuple[float, float]:
    """A z-score's range. The lowest value is left out, since it is padding, or what a skull stripper has removed."""
    sample = sample_of(channel, 64)
    content = sample[sample > sample.min()]
    if not content.size or content.min() == content.max():  # It is a mask, or a channel that was not acquired.
        return float(channel.min()), float(channel.max() if channel.max() > channel.min() else channel.min() + 1)
    low, high = (float(content.mean() + deviations * content.std()) for deviations in _DEVIATIONS)
    return low, high
