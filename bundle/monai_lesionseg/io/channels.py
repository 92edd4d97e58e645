"""Images with several channels: a file for each, as nnU-Net names them, or one file with a fourth axis."""

import contextlib
import re
from collections.abc import Iterable
from dataclasses import replace
from pathlib import Path

import numpy as np

from monai_lesionseg.errors import InputError
from monai_lesionseg.io.discovery import is_present, single_source
from monai_lesionseg.io.image import Image, Source, require_finite, stem_of
from monai_lesionseg.io.itk import read_itk
from monai_lesionseg.io.nifti import count_volumes, read_nifti
from monai_lesionseg.io.readers import read_image


def join_channels(sources: Iterable[Source], channels: int) -> list[Source]:
    """The sources, with ``CASE_0000`` and its siblings as one, whichever of those files were among them."""
    return list(dict.fromkeys(_with_siblings(source, channels) if channels > 1 else source for source in sources))


def read_channels(source: Source) -> list[Image]:
    """An image for each channel. A colour picture is one image."""
    if source.channels:
        return [image for channel in source.channels for image in read_channels(channel)]
    if source.format == "nifti":
        layers, grid = read_nifti(source.files[0], stacked=True)
    elif source.format == "itk":
        volume = read_itk(source)
        layers, grid = volume.layers, volume.grid
    else:
        return [read_image(source)]
    require_finite(source, layers)
    return [Image(source, grid.to_axial(layer), grid) for layer in np.moveaxis(layers, -1, 0)]


def _with_siblings(source: Source, channels: int) -> Source:
    path = Path(source.name)
    numbered = re.fullmatch(r"(.+)_(\d{4})", stem := stem_of(path))
    if not numbered or int(numbered[2]) >= channels or source.format.startswith("dicom") or _is_stacked(source):
        return source
    paths = [path.with_name(f"{numbered[1]}_{number:04}{path.name[len(stem) :]}") for number in range(channels)]
    parts = tuple(single_source(own) for own in paths if is_present(own))
    return replace(parts[0], files=tuple(file for part in parts for file in part.files), channels=parts)


def _is_stacked(source: Source) -> bool:
    """Whether a file has a fourth axis. The number that ends its name then counts cases, and not channels."""
    with contextlib.suppress(InputError):  # Reading it will say what is wrong.
        return source.format == "nifti" and count_volumes(source.files[0]) > 1
    return False
