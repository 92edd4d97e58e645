"""NIfTI files. nibabel interprets the header; the voxels bypass it, through a faster gzip."""

import io
from collections.abc import Iterator
from contextlib import contextmanager
from typing import IO, Any

import nibabel as nib
import numpy as np
from isal import igzip

from monai_lesionseg.errors import InputError, reading
from monai_lesionseg.io.files import File
from monai_lesionseg.io.grid import MM_PER_UNIT, Grid

_CHUNK_BYTES = 1 << 20


def read_nifti(file: File) -> tuple[np.ndarray, Grid]:
    """The scaled voxels on the file's own axes, and their grid."""
    with reading(file, "NIfTI"), _inflated(file) as stream:
        header, position = _read_header(file, stream)
        unit = header.get_xyzt_units()[0]
        grid = Grid.checked(
            file, header.get_data_shape(), header.get_best_affine(), unit if unit in MM_PER_UNIT else "mm"
        )
        stored = header.get_data_dtype()
        if stored.kind not in "iuf":
            raise InputError(f"{file}: its voxels are colours or complex numbers, not grey values.")
        slope, intercept = header.get_slope_inter()
        scaled = slope is not None and (slope, intercept) != (1, 0)
        voxels = np.empty(grid.shape[::-1], np.float32 if scaled or stored.kind == "f" else stored.newbyteorder("="))

        stream.seek(max(header.get_data_offset(), position))
        flat, step = voxels.reshape(-1), _CHUNK_BYTES // stored.itemsize
        for start in range(0, flat.size, step):
            part = flat[start : start + step]
            chunk = stream.read(part.size * stored.itemsize)
            if len(chunk) < part.size * stored.itemsize:
                raise InputError(f"{file}: the file is truncated. Copy or export it again.")
            values = np.frombuffer(chunk, stored)
            part[:] = values * slope + intercept if scaled else values
        stream.read(_CHUNK_BYTES)  # gzip checks its CRC only at the end.
    return voxels.T, grid


@contextmanager
def _inflated(file: File) -> Iterator[IO[bytes]]:
    with file.open() as raw:
        if file.location.suffix.lower() != ".gz":
            yield raw
            return
        try:
            with igzip.open(raw) as stream:
                yield stream
        except EOFError as error:
            raise InputError(f"{file}: the file is truncated. Copy or export it again.") from error


def _read_header(file: File, stream: IO[bytes]) -> tuple[Any, int]:
    block = stream.read(nib.Nifti1Header.sizeof_hdr)
    kind = nib.Nifti1Header if nib.Nifti1Header.may_contain_header(block) else nib.Nifti2Header
    block += stream.read(kind.sizeof_hdr - len(block))
    if not kind.may_contain_header(block):
        raise InputError(f"{file}: it has no NIfTI header. The file is truncated or of another format.")
    header: Any = kind(block, check=False)
    if header["sform_code"] <= 0 and header["qform_code"] <= 0:
        raise InputError(
            f"{file}: its header states no orientation (qform and sform codes are 0), so left and right are unknown. "
            "Convert it from DICOM again."
        )
    if header["pixdim"][0] == 0:
        header["pixdim"][0] = 1  # The standard's reading of a missing qfac.
    return header, len(block) + 4


def encode_nifti(voxels: np.ndarray, grid: Grid) -> bytes:
    """A ``.nii.gz`` of voxels given on the grid's own axes."""
    image = nib.Nifti1Image(voxels, grid.affine)
    image.header.set_xyzt_units(grid.unit)
    image.set_sform(grid.affine, code="scanner")
    # A quaternion cannot hold a gantry's shear, so a reader must not prefer it then.
    image.set_qform(grid.affine, code="unknown" if grid.is_sheared else "scanner", update_affine=False)
    buffer = io.BytesIO()
    with igzip.IGzipFile("", "wb", compresslevel=1, fileobj=buffer, mtime=0) as stream:
        image.to_stream(stream)
    return buffer.getvalue()
