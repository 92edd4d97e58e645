"""Read an image or a mask of any supported format."""

import functools
from collections.abc import Collection, Iterator, Mapping
from pathlib import Path, PurePath

import numpy as np

from monai_lesionseg.errors import InputError
from monai_lesionseg.io.dicom import read_series
from monai_lesionseg.io.dicom_headers import AXIAL_CT, MASKS, Wanted
from monai_lesionseg.io.dicom_picture import read_dicom_picture
from monai_lesionseg.io.discovery import discover, single_source
from monai_lesionseg.io.files import PathLike
from monai_lesionseg.io.image import Image, Source, require_finite, stem_of
from monai_lesionseg.io.itk import read_itk
from monai_lesionseg.io.nifti import read_nifti
from monai_lesionseg.io.pictures import read_picture
from monai_lesionseg.io.region_names import CHEST_NAMES, meanings
from monai_lesionseg.io.segments import Piece, Segment, dicom_segments, paint, segment_names, slicer_segments

Location = PathLike | Source


def read_image(location: Location, wanted: Wanted = AXIAL_CT, *, labels: bool = False, series: str = "") -> Image:
    """The values that the file means, in the axial view.

    Args:
        wanted: the DICOM images to look for at a path.
        labels: it is a mask, so a palette picture gives its indices instead of its colours.
        series: the SeriesInstanceUID to choose at a path that has several.
    """
    source = location if isinstance(location, Source) else single_source(location, wanted, series)
    match source.format:
        case "dicom-picture":
            return read_dicom_picture(source)
        case "dicom":
            return read_series(source)
        case "dicom-seg":
            raise InputError(f"{source}: it is a DICOM SEG, which is a mask by itself. Name that one file.")
        case "nifti":
            voxels, grid = read_nifti(source.files[0], labels=labels)
        case "itk":
            volume = read_itk(source, labels=labels)
            voxels, grid = volume.voxels, volume.grid
        case "picture":
            voxels, grid = read_picture(source.files[0], labels=labels)
    require_finite(source, voxels)
    return Image(source, grid.to_axial(voxels), grid)


def read_mask(
    location: Location, image: Image, allowed: Collection[int] | None = None, names: Mapping[int, str] = CHEST_NAMES
) -> np.ndarray:
    """A mask's values as uint8, in the axial view of ``image``. A mask of 0 and 255 is read as 0 and 1.

    Args:
        location: a label image, a ``.seg.nrrd``, a DICOM SEG, or a folder with a file for each region.
        allowed: the values that have a meaning in a label image, besides 0.
        names: the value to give to each region of a mask whose regions have names. A region that is not among them
            gets the value of the closest one that contains it: a lobe that of its lung, ground glass that of infection.
    """
    sources = mask_sources(location)
    if len(sources) > 1:
        segments = [Segment(_file_name(one), None, functools.partial(_whole, one, image)) for one in sources]
        _require_infection_file(location, segments, names)
        return paint(location, segments, image, names, allowed)
    (source,) = sources
    if source.format == "dicom-seg":
        return paint(source, dicom_segments(source.files[0], image), image, names, allowed)
    if source.format == "itk":
        volume = read_itk(source, labels=True)
        if segments := slicer_segments(source.files[0], volume, image):
            return paint(source, segments, image, names, allowed)
        mask = Image(source, volume.grid.to_axial(volume.voxels), volume.grid)
    else:
        mask = read_image(source, labels=True)
    return _as_labels(mask, _on_grid(mask, image), allowed)


def named_labels(location: Location) -> dict[str, str]:
    """The regions that a mask names by itself, as the ``labels`` of a datalist. A plain label image names none."""
    sources = mask_sources(location)
    names = [_file_name(source) for source in sources] if len(sources) > 1 else segment_names(sources[0])
    regions = {own[0] if "infection" in own else own[-1] for name in names if (own := meanings(name))}
    return {str(value): region for value, region in enumerate(sorted(regions), start=1)}


def mask_sources(location: Location) -> list[Source]:
    """The files of a mask: one, or one for each region."""
    if isinstance(location, Source):
        return [location]
    found = discover(Path(location), MASKS)
    if found.unreadable or not found.sources:
        raise InputError(found.why_empty(Path(location)))
    return found.sources


def _require_infection_file(folder: object, segments: list[Segment], names: Mapping[int, str]) -> None:
    """A folder of organs says nothing about infection, which is not the same as saying that there is none."""
    if "infection" in names.values() and not any("infection" in meanings(segment.name) for segment in segments):
        raise InputError(
            f"{folder}: none of its files marks infection. Add infection.nii.gz, empty if there is none, "
            "or give the folder to predict as --lung-mask or --lobes."
        )


def _file_name(source: Source) -> str:
    return stem_of(PurePath(source.name))


def _whole(source: Source, image: Image) -> Iterator[Piece]:
    mask = read_image(source, labels=True)
    yield (slice(None),), _as_labels(mask, _on_grid(mask, image), None) > 0


def _on_grid(mask: Image, image: Image) -> np.ndarray:
    if mask.voxels.ndim > 3:
        raise InputError(f"{mask.source}: it is a colour picture. Save the mask as a grey or palette PNG.")
    if mask.grid.unit is None and mask.voxels.shape[::-1] == image.grid.shape:
        return image.grid.to_axial(mask.voxels.T)  # A picture's pixels lie as its image's do.
    if not mask.grid.matches(image.grid):
        raise InputError(
            f"{mask.source}: it is not on the grid of {image.source}: {_describe(mask)}, against {_describe(image)}. "
            "Resample the mask to the image."
        )
    return mask.voxels


def _as_labels(mask: Image, voxels: np.ndarray, allowed: Collection[int] | None) -> np.ndarray:
    labels, present = np.empty(voxels.shape, np.uint8), np.zeros(256, bool)
    for target, values in zip(labels, voxels, strict=True):
        target[:] = np.rint(values).clip(0, 255) if values.dtype != np.uint8 else values
        if values.dtype != np.uint8 and (wrong := ~(np.abs(values - target.astype(np.float32)) <= 0.01)).any():
            raise InputError(f"{mask.source}: it holds {values[wrong][0]:g}; labels are whole numbers from 0 to 255.")
        present[target[target > 0]] = True
    values = set(np.flatnonzero(present).tolist())
    if values == {255} and (allowed is None or 255 not in allowed):
        labels, values = np.minimum(labels, 1, out=labels), {1}
    if allowed is not None and (unknown := sorted(values - set(allowed))):
        raise InputError(
            f"{mask.source}: the values {unknown[:8]} have no meaning; the known labels are {sorted(allowed)}."
        )
    return labels


def _describe(image: Image) -> str:
    grid = image.grid
    size = " x ".join(map(str, grid.axial_shape[::-1]))
    if grid.unit is None:
        return f"{size} pixels"
    spacing = " x ".join(f"{step:.4g}" for step in grid.spacing[::-1])
    return f"{size} voxels of {spacing} mm from {grid.axial_affine[:3, 3].round(1).tolist()}"
