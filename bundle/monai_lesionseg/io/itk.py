"""NRRD and MetaImage files, with their voxels after the header or in a file beside it."""

import re
import shutil
import tempfile
import zlib
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from monai_lesionseg.errors import InputError, reading
from monai_lesionseg.io.files import File
from monai_lesionseg.io.grid import LPS_TO_RAS, Grid
from monai_lesionseg.io.image import Source

_HEADER_BYTES = 1 << 20
_END_OF_HEADER = re.compile(rb"\ANRRD.*?\n\r?\n|ElementDataFile[^\n]*\n", re.DOTALL)
_DETACHED = re.compile(rb"(^data ?file: *|ElementDataFile\s*[=:]\s*+(?!local\s))([^\r\n]*)", re.I | re.M)
_COMPRESSED_METAIMAGE = re.compile(rb"^CompressedData *= *True", re.I | re.M)
_STATES_GEOMETRY = re.compile(rb"^(space ?directions:|\s*Element(Spacing|Size)\s*[=:])", re.I | re.M)
_NRRD_UNIT = re.compile(rb'^space units: *"(m|um)"', re.MULTILINE)


@dataclass(frozen=True, eq=False)
class ItkVolume:
    """The content of a file.

    Attributes:
        layers: the voxels on the file's own axes, with a last axis for the values that each voxel has.
        fields: the header's fields.
    """

    source: Source
    layers: np.ndarray
    grid: Grid
    fields: dict[str, str]

    @property
    def voxels(self) -> np.ndarray:
        if self.layers.shape[-1] != 1:
            raise InputError(f"{self.source}: it has {self.layers.shape[-1]} values a voxel. Save a single layer.")
        return self.layers[..., 0]


def read_header(file: File) -> bytes:
    with file.open() as stream:
        return _header_of(stream.read(_HEADER_BYTES))


def data_file(file: File) -> File | None:
    """The file that holds the voxels of a detached header, or None if they follow the header."""
    with reading(file, "a header"):
        named = _DETACHED.search(read_header(file))
        name = named[2].decode().strip().replace("\\", "/").removeprefix("./") if named else None
    if name is None:
        return None
    if "/" in name or not file.sibling(name).exists():
        raise InputError(
            f"{file}: its voxels are in another file, {name!r}, which must be one file that lies beside it. "
            "Copy the two together, or save header and voxels as one file."
        )
    return file.sibling(name)


def read_itk(source: Source, *, labels: bool = False) -> ItkVolume:
    """Read a file through ITK.

    Args:
        labels: it is a mask, whose geometry is checked against its image's and not here.
    """
    import SimpleITK as sitk  # Slow to load, and only these formats need it.

    file = source.files[0]
    suffix, detached = file.location.suffix.lower(), data_file(file)
    with reading(file, suffix[1:].upper()), tempfile.TemporaryDirectory() as folder, file.open() as stream:
        start = stream.read(_HEADER_BYTES)
        header = _header_of(start)
        # ITK opens only real files, with a lower-case extension and, on Windows, an ASCII path.
        copy = Path(folder) / f"image{suffix}"
        data = Path(folder) / "voxels" if detached else copy
        data.touch()
        copy.write_bytes(_DETACHED.sub(rb"\1voxels", header) if detached else start)
        reader = sitk.ImageFileReader()
        reader.SetFileName(str(copy))
        reader.ReadImageInformation()
        grid = _grid_of(file, reader, header)
        voxel_bytes = sitk.Image([1, 1], reader.GetPixelID()).GetSizeOfPixelComponent()
        grid.require_room(file, voxel_bytes, copies=reader.GetNumberOfComponents())
        if not labels and not _STATES_GEOMETRY.search(header):
            raise InputError(
                f"{file}: its header does not state the voxels' spacing and direction, so volumes and sides are "
                "unknown. Convert it from DICOM again."
            )

        with data.open("ab") as target, detached.open() if detached else stream as rest:
            shutil.copyfileobj(rest, target)
        try:
            if _COMPRESSED_METAIMAGE.search(header):
                _check_stream(data, 0 if detached else len(header))
            voxels = sitk.GetArrayFromImage(reader.Execute())
        except (RuntimeError, zlib.error) as error:
            raise InputError(
                f"{detached or file}: the file is truncated or damaged. Copy or export it again."
            ) from error
        fields = {key: reader.GetMetaData(key) for key in reader.GetMetaDataKeys()}
    return ItkVolume(source, voxels.reshape(*grid.shape[::-1], -1).swapaxes(0, 2), grid, fields)


def encode_nrrd(voxels: np.ndarray, grid: Grid) -> bytes:
    """A ``.nrrd`` of voxels given on the grid's own axes. Unlike NIfTI, ITK reads it on a sheared grid too."""
    import SimpleITK as sitk

    affine = LPS_TO_RAS @ grid.affine_mm
    spacing = np.linalg.norm(affine[:3, :3], axis=0)
    image = sitk.GetImageFromArray(voxels.T)
    image.SetSpacing(spacing.tolist())
    image.SetDirection((affine[:3, :3] / spacing).ravel().tolist())
    image.SetOrigin(affine[:3, 3].tolist())
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder) / "image.nrrd"
        sitk.WriteImage(image, path, useCompression=True, compressionLevel=1)
        return path.read_bytes()


def _header_of(start: bytes) -> bytes:
    end = _END_OF_HEADER.search(start)
    return start[: end.end()] if end else start


def affine_of(image: Any) -> np.ndarray:
    """From the voxels of a SimpleITK image, or of a reader's header, to RAS."""
    axes = image.GetDimension()
    n = min(axes, 3)
    affine = np.eye(4)
    affine[:n, :n] = (np.reshape(image.GetDirection(), (axes, axes)) * image.GetSpacing())[:n, :n]
    affine[:n, 3] = image.GetOrigin()[:n]
    return LPS_TO_RAS @ affine


def _grid_of(file: File, reader: Any, header: bytes) -> Grid:
    unit = _NRRD_UNIT.search(header)  # ITK ignores it.
    units = {b"m": "meter", b"um": "micron"}
    return Grid.checked(file, reader.GetSize(), affine_of(reader), units[unit[1]] if unit else "mm")


def _check_stream(path: Path, offset: int) -> None:
    """ITK ignores zlib's errors in a MetaImage, and would return wrong voxels."""
    inflater = zlib.decompressobj(wbits=47)  # Either zlib's header or gzip's.
    with path.open("rb") as stream:
        stream.seek(offset)
        while not inflater.eof and (chunk := stream.read(1 << 16)):
            inflater.decompress(chunk)
    if not inflater.eof:
        raise zlib.error("the stream ends early")
