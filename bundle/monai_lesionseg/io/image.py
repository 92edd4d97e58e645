"""What a reader returns, and what it reads from."""

from dataclasses import dataclass, field
from pathlib import PurePath
from typing import Literal

import numpy as np

from monai_lesionseg.errors import InputError
from monai_lesionseg.io.files import File
from monai_lesionseg.io.grid import Grid

Format = Literal["nifti", "itk", "picture", "dicom", "dicom-picture", "dicom-seg"]

_FORMATS: dict[str, Format] = {
    ".nii.gz": "nifti",
    ".nii": "nifti",
    ".hdr": "nifti",
    ".hdr.gz": "nifti",
    ".seg.nrrd": "itk",
    ".nrrd": "itk",
    ".nhdr": "itk",
    ".mhd": "itk",
    ".mha": "itk",
    ".png": "picture",
    ".jpg": "picture",
    ".jpeg": "picture",
    ".tif": "picture",
    ".tiff": "picture",
    ".bmp": "picture",
}


def format_of(path: PurePath) -> Format | None:
    """The format that a file's extension stands for. DICOM is known by its content instead."""
    return next((kind for suffix, kind in _FORMATS.items() if path.name.lower().endswith(suffix)), None)


def require_finite(name: object, voxels: np.ndarray) -> None:
    if voxels.dtype.kind == "f" and not (np.isfinite(voxels.min()) and np.isfinite(voxels.max())):
        raise InputError(f"{name}: some voxels are NaN or infinite. Export it again, or fill them with air.")


def stem_of(path: PurePath) -> str:
    """The name without its extension. A dot that starts no known extension, as in a UID, is part of the name."""
    suffix = next((s for s in (*_FORMATS, ".dcm", ".ima", ".zip") if path.name.lower().endswith(s)), "")
    return path.name[: len(path.name) - len(suffix)]


@dataclass(frozen=True)
class Source:
    """One image before it is read: a file, a header and its data file, or the files of a DICOM series.

    Attributes:
        name: the path to quote to the user.
        uid: the SeriesInstanceUID, which tells series in one folder apart; empty for a file on its own.
        listed_files: how many files a DICOMDIR lists for the series, if there is one.
        channels: the source of each channel, if they have a file each.
    """

    name: str
    format: Format
    files: tuple[File, ...]
    uid: str = ""
    listed_files: int = 0
    channels: tuple[Source, ...] = ()

    def __str__(self) -> str:
        return self.name

    def digest(self) -> str:
        """A quick hash by which the image is known again, also at another path."""
        return self.files[-1].digest()


@dataclass(frozen=True)
class Shortfall:
    """The sign in a series' headers that slices are missing beyond its ``"top"``, its ``"bottom"`` or either."""

    ends: frozenset[str]
    evidence: str


@dataclass(frozen=True, eq=False)
class Image:
    """Voxels in the axial view of their grid, and what the user should know about them.

    Attributes:
        pixel_mm2: a pixel's area, for a picture whose header gives its scale.
        claims_hu: False if the header says that the unit of the values is unknown.
        has_approximate_hu: the HU were restored from an 8-bit window, whose limits had to be guessed.
    """

    source: Source
    voxels: np.ndarray = field(repr=False)
    grid: Grid
    warnings: tuple[str, ...] = ()
    pixel_mm2: float | None = None
    shortfall: Shortfall | None = None
    claims_hu: bool = True
    has_approximate_hu: bool = False
