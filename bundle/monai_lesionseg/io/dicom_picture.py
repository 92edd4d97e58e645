"""A DICOM radiograph, ultrasound image or photograph, as a viewer shows it."""

import numpy as np
import PIL.Image
from pydicom import Dataset

from monai_lesionseg.errors import InputError, reading
from monai_lesionseg.io.dicom_headers import read_dataset
from monai_lesionseg.io.dicom_pixels import stored_frames
from monai_lesionseg.io.grid import LPS_TO_RAS, Grid
from monai_lesionseg.io.image import Image, Source
from monai_lesionseg.io.pictures import as_voxels

try:
    from pydicom.pixels import apply_color_lut, apply_modality_lut, apply_voi_lut
except ImportError:  # pydicom 2, which MONAI Label needs
    from pydicom.pixel_data_handlers import apply_color_lut, apply_modality_lut, apply_voi_lut  # type: ignore[no-redef]

_RADIOGRAPHS = ("CR", "DX")
# A frontal radiograph is usually shown with the patient's left to the right, and the feet at the bottom.
_DIRECTIONS = {"L": (1, 0), "R": (-1, 0), "F": (0, 1), "H": (0, -1)}
_CENTIMETRES = 3  # A code of PhysicalUnitsXDirection (PS3.3 C.8.5.5.1.15).


def read_dicom_picture(source: Source) -> Image:
    (file,) = source.files
    with reading(file, "a DICOM image; it may be truncated"):
        header = read_dataset(file)
        if (frames := int(header.get("NumberOfFrames") or 1)) > 1:
            raise InputError(f"{file}: it is a clip of {frames} frames. Export the frame to measure on its own.")
        grid = Grid.checked(file, (header.Columns, header.Rows), LPS_TO_RAS @ _turn(header), None)
        dataset = read_dataset(file, pixels=True)
        pixels = _as_shown(dataset, next(stored_frames(file, dataset)))
        return Image(source, grid.to_axial(as_voxels(pixels)), grid, pixel_mm2=_pixel_mm2(header))


def _as_shown(dataset: Dataset, stored: np.ndarray) -> np.ndarray:
    """The display pipeline of PS3.3 C.11 for grey images, and 8-bit RGB for the others."""
    kind = dataset.PhotometricInterpretation
    if kind.startswith("MONOCHROME"):
        values = apply_modality_lut(stored, dataset)
        values = apply_voi_lut(np.rint(values).astype(np.int32) if dataset.get("VOILUTSequence") else values, dataset)
        values = values.astype(np.float32)
        is_inverted = kind == "MONOCHROME1" or dataset.get("PresentationLUTShape") == "INVERSE"
        return values.max() - values if is_inverted else values
    if kind == "PALETTE COLOR":
        colours = apply_color_lut(stored, dataset)[..., :3]
        return (colours >> 8 if colours.max() > 255 else colours).astype(np.uint8)
    colours = (stored >> max(0, dataset.BitsStored - 8)).astype(np.uint8)
    if kind.startswith("YBR_FULL"):  # JPEG 2000's decoder has undone YBR_ICT and YBR_RCT already.
        return np.asarray(PIL.Image.frombytes("YCbCr", colours.shape[1::-1], colours.tobytes()).convert("RGB"))
    return colours


def _turn(header: Dataset) -> np.ndarray:
    """From a radiograph's columns and rows to those of the usual view, by PatientOrientation."""
    turn = np.eye(4)
    letters = [direction[:1] for direction in header.get("PatientOrientation") or ()]
    if header.get("Modality") in _RADIOGRAPHS and len(letters) == 2 and set(letters) <= set(_DIRECTIONS):
        turn[:2, :2] = np.transpose([_DIRECTIONS[letter] for letter in letters])
    return turn


def _pixel_mm2(header: Dataset) -> float | None:
    """A pixel's area in the patient, where the header gives one scale. A detector's own spacing is magnified."""
    areas = {
        abs(100 * region.PhysicalDeltaX * region.PhysicalDeltaY)
        for region in header.get("SequenceOfUltrasoundRegions") or ()
        if region.get("PhysicalUnitsXDirection") == region.get("PhysicalUnitsYDirection") == _CENTIMETRES
    }
    if not areas and (spacing := header.get("PixelSpacing")) and spacing != header.get("ImagerPixelSpacing"):
        areas = {float(spacing[0] * spacing[1])}
    return (areas.pop() or None) if len(areas) == 1 else None
