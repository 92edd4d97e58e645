"""NIfTI files. nibabel interprets the header; the voxels bypass it, through a faster gzip."""

import io
import math
from collections.abc import Iterator
from contextlib import contextmanager
from typing import IO, Any

import nibabel as nib
import numpy as np
from isal import igzip

from monai_lesionseg.errors import InputError, reading
from monai_lesionseg.io.files import File
from monai_lesionseg.io.grid import MM_PER_UNIT, Grid
from monai_lesionseg.io.itk import encode_nrrd

_CHUNK_BYTES = 1 << 20
_GZIP_MAGIC = b"\x1f\x8b"


def data_file(file: File) -> File | None:
    """The ``.img`` that holds the voxels of a ``.hdr``, or None for a file that holds its own."""
    stem, found, _ = file.location.name.replace(".HDR", ".hdr").rpartition(".hdr")
    if not found or file.location.name.lower().endswith((".nii", ".nii.gz")):
        return None
    for suffix in (".img", ".img.gz", ".IMG"):
        if (data := file.sibling(stem + suffix)).exists():
            return data
    raise InputError(f"{file}: its voxels are in another file, {stem}.img, which must lie beside it. Copy the two.")


def count_volumes(file: File) -> int:
    """How many volumes a file stacks on its further axes."""
    with reading(file, "NIfTI"), _inflated(file) as stream:
        return math.prod(_read_header(file, stream).get_data_shape()[3:])


def read_nifti(file: File, *, labels: bool = False, stacked: bool = False) -> tuple[np.ndarray, Grid]:
    """The scaled voxels on the file's own axes, and their grid.

    Args:
        labels: it is a mask, whose geometry is checked against its image's and not here.
        stacked: it may hold several volumes, and the voxels get a last axis for them.
    """
    with reading(file, "NIfTI"):
        with _inflated(file) as stream:
            header = _read_header(file, stream)
        unit, shape = header.get_xyzt_units()[0], header.get_data_shape()
        shape, volumes = (shape[:3], [math.prod(shape[3:])]) if stacked else (shape, [])
        grid = Grid.checked(file, shape, header.get_best_affine(), unit if unit in MM_PER_UNIT else "mm")
        if not labels:
            require_one_geometry(file, header, grid)
        stored = header.get_data_dtype()
        if stored.kind not in "iuf":
            raise InputError(f"{file}: its voxels are colours or complex numbers, not grey values.")
        slope, intercept = header.get_slope_inter()
        scaled = slope is not None and (slope, intercept) != (1, 0)
        held = np.dtype(np.float32) if scaled or stored.kind == "f" or stored.itemsize > 4 else stored.newbyteorder("=")
        grid.require_room(file, held.itemsize, *volumes)
        voxels = np.empty((*volumes, *grid.shape[::-1]), held)

        data = data_file(file)
        with _inflated(data or file) as stream:
            stream.seek(max(header.get_data_offset(), 0 if data else header.single_vox_offset))
            flat, step = voxels.reshape(-1), _CHUNK_BYTES // stored.itemsize
            for start in range(0, flat.size, step):
                part = flat[start : start + step]
                chunk = stream.read(part.size * stored.itemsize)
                if len(chunk) < part.size * stored.itemsize:
                    raise InputError(f"{data or file}: the file is truncated. Copy or export it again.")
                values = np.frombuffer(chunk, stored)
                part[:] = values * slope + intercept if scaled else values
            stream.read(_CHUNK_BYTES)  # gzip checks its CRC only at the end.
    return voxels.T, grid


@contextmanager
def _inflated(file: File) -> Iterator[IO[bytes]]:
    """The content of a file. Browsers and archives pack and unpack NIfTI files without renaming them."""
    with file.open() as raw:
        is_packed = raw.read(2) == _GZIP_MAGIC and file.location.suffix.lower() != ".img"
        raw.seek(0)
        if not is_packed:
            yield raw
            return
        try:
            with igzip.open(raw) as stream:
                yield stream
        except EOFError as error:
            raise InputError(f"{file}: the file is truncated. Copy or export it again.") from error


def _read_header(file: File, stream: IO[bytes]) -> Any:
    block = stream.read(nib.Nifti1Header.sizeof_hdr)
    kind = nib.Nifti1Header if nib.Nifti1Header.may_contain_header(block) else nib.Nifti2Header
    block += stream.read(kind.sizeof_hdr - len(block))
    if not kind.may_contain_header(block):
        if nib.AnalyzeHeader.may_contain_header(block):
            raise InputError(
                f"{file}: an Analyze header states no orientation, so left and right are unknown. "
                "Convert it from DICOM to NIfTI."
            )
        raise InputError(f"{file}: it has no NIfTI header. The file is truncated or of another format.")
    header: Any = kind(block, check=False)
    require_orientation(file, header)
    if header["pixdim"][0] == 0:
        header["pixdim"][0] = 1  # The standard's reading of a missing qfac.
    return header


def require_orientation(name: object, header: Any) -> None:
    if header["sform_code"] <= 0 and header["qform_code"] <= 0:
        raise InputError(
            f"{name}: its header states no orientation (qform and sform codes are 0), so left and right are unknown. "
            "Convert it from DICOM again."
        )


def require_one_geometry(file: object, header: Any, grid: Grid) -> None:
    """A header holds its geometry up to three times, and programs choose among them in different ways."""
    if header["sform_code"] <= 0:
        return
    sform, way_out = grid.affine, "Convert it from DICOM again, or write the right geometry into all of them."
    steps = np.linalg.norm(sform[:3, :3], axis=0)
    if header["qform_code"] > 0:
        qform = header.get_qform()
        if grid.is_sheared:  # A quaternion cannot hold a shear, so it can only point the same way.
            agrees = nib.aff2axcodes(qform) == nib.aff2axcodes(sform)
        else:
            corners = np.array([[*(corner * (np.array(grid.shape) - 1)), 1] for corner in np.ndindex(2, 2, 2)])
            agrees = np.abs((qform - sform) @ corners.T).max() < steps[np.array(grid.shape) > 1].min(
                initial=steps.max()
            )
        if not agrees:
            raise InputError(
                f"{file}: the qform and the sform in its header disagree, so programs differ on where its voxels "
                f"lie. {way_out}"
            )
    is_off = ~np.isclose(np.abs(header["pixdim"][1:4]), steps, rtol=0.01) & (np.array(grid.shape) > 1)
    if is_off.any() and not grid.is_sheared:
        raise InputError(
            f"{file}: the pixdim and the sform in its header disagree, so programs differ on its spacing. {way_out}"
        )


def volume_files(name: str, voxels: np.ndarray, grid: Grid) -> dict[str, bytes]:
    """``name.nii.gz`` of voxels on the grid's own axes, and ``name.nrrd`` too where ITK could not open the first."""
    files = {f"{name}.nii.gz": encode_nifti(voxels, grid)}
    return files | {f"{name}.nrrd": encode_nrrd(voxels, grid)} if grid.is_sheared else files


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
