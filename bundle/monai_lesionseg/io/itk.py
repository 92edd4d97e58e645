"""NRRD and MetaImage files."""

import re
import shutil
import tempfile
import zlib
from pathlib import Path

import numpy as np

from monai_lesionseg.errors import InputError, reading
from monai_lesionseg.io.files import File
from monai_lesionseg.io.grid import LPS_TO_RAS, Grid

_DETACHED = re.compile(rb"^(data ?file:|ElementDataFile *[=:](?! *local\s))", re.IGNORECASE | re.MULTILINE)
_COMPRESSED_MHA = re.compile(rb"^CompressedData *= *True.*?^ElementDataFile[^\n]*\n", re.I | re.M | re.S)
_NRRD_UNIT = re.compile(rb'^space units: *"(m|um)"', re.MULTILINE)


def read_itk(file: File) -> tuple[np.ndarray, Grid]:
    """The voxels on the file's own axes, and their grid."""
    import SimpleITK as sitk  # Slow to load, and only these formats need it.

    suffix = file.location.suffix.lower()
    with reading(file, suffix[1:].upper()), tempfile.TemporaryDirectory() as folder, file.open() as stream:
        start = stream.read(1 << 20)
        if _DETACHED.search(start):
            raise InputError(f"{file}: its voxels are in another file. Save header and voxels as one file.")
        unit = _NRRD_UNIT.search(start)  # ITK ignores it.
        # ITK opens only real files, with a lower-case extension and, on Windows, an ASCII path.
        copy = Path(folder) / f"image{suffix}"
        copy.write_bytes(start)
        reader = sitk.ImageFileReader()
        reader.SetFileName(str(copy))
        reader.ReadImageInformation()
        if reader.GetNumberOfComponents() != 1:
            raise InputError(f"{file}: it has {reader.GetNumberOfComponents()} values a voxel. Save a single layer.")

        axes = reader.GetDimension()
        n = min(axes, 3)
        affine = np.eye(4)
        affine[:n, :n] = (np.reshape(reader.GetDirection(), (axes, axes)) * reader.GetSpacing())[:n, :n]
        affine[:n, 3] = reader.GetOrigin()[:n]
        units = {b"m": "meter", b"um": "micron"}
        grid = Grid.checked(file, reader.GetSize(), LPS_TO_RAS @ affine, units[unit[1]] if unit else "mm")

        with copy.open("ab") as rest:
            shutil.copyfileobj(stream, rest)
        try:
            if compressed := _COMPRESSED_MHA.search(start):
                _check_stream(copy, compressed.end())
            voxels = sitk.GetArrayFromImage(reader.Execute())
        except (RuntimeError, zlib.error) as error:
            raise InputError(f"{file}: the file is truncated or damaged. Copy or export it again.") from error
    return voxels.reshape(grid.shape[::-1]).T, grid


def _check_stream(path: Path, offset: int) -> None:
    """ITK ignores zlib's errors in a MetaImage, and would return wrong voxels."""
    inflater = zlib.decompressobj(wbits=47)  # Either zlib's header or gzip's.
    with path.open("rb") as stream:
        stream.seek(offset)
        while not inflater.eof and (chunk := stream.read(1 << 16)):
            inflater.decompress(chunk)
    if not inflater.eof:
        raise zlib.error("the stream ends early")
