"""Test inputs, written with other code than the product's readers."""

import csv
import os
import shutil
import subprocess
import sys
from pathlib import Path

import imagecodecs
import nibabel as nib
import numpy as np
import pytest
import SimpleITK as sitk
from PIL import Image
from pydicom import Dataset, encaps, uid
from pydicom.dataset import FileMetaDataset
from scipy import ndimage

from monai_lesionseg.datasets.phantom import chest_phantom

ROOT = Path(__file__).parents[1]
PATIENT = {"PatientName": "Phantömsurname", "PatientID": "SECRET4711", "StudyDate": "19990304"}
TINY = {"grid_size": [32, 64], "roi_size": [32, 64], "crop_size": [32, 32], "batch_size": 4}
"""Overrides that make a training run take a second."""

ENCODERS = {
    uid.JPEGLosslessSV1: lambda a, bits: imagecodecs.jpeg8_encode(
        a.view("u2") & (2**bits - 1), lossless=True, bitspersample=bits
    ),
    uid.JPEGLSLossless: lambda a, bits: imagecodecs.jpegls_encode(a.view("u2")),
    uid.JPEG2000Lossless: lambda a, bits: imagecodecs.jpeg2k_encode(a, codecformat="J2K", reversible=True),
}


def write_nifti(path, axial, grid, order=(0, 1, 2), flips=(1, 1, 1), dtype=None):
    """Save an axial view, with the file's axes permuted and flipped by nibabel."""
    image = nib.Nifti1Image(axial.T, grid.affine, dtype=dtype or axial.dtype)
    path.parent.mkdir(parents=True, exist_ok=True)
    nib.save(image.as_reoriented(np.column_stack([order, flips])), path)
    return path


def write_regions(folder, regions, grid):
    """A binary file for each region."""
    for name, region in regions.items():
        write_nifti(folder / f"{name}.nii.gz", region.astype(np.uint8), grid)
    return folder


def write_segmentation(path, regions, grid, layered=False, shift=0):
    """A ``.seg.nrrd`` as 3D Slicer saves it: cropped, with the first region on top or each in a layer of its own."""
    stack = np.stack(list(regions.values()), axis=-1)
    (box,) = ndimage.find_objects(np.uint8(stack.any(axis=-1)))
    values = stack[box] if layered else (stack[box].argmax(axis=-1) + 1) * stack[box].any(axis=-1)
    image = sitk.GetImageFromArray(values.astype(np.uint8), isVector=layered)
    image.SetSpacing(grid.spacing[::-1])
    image.SetOrigin((np.array([box[0].start + shift, box[1].start, box[2].start]) * grid.spacing)[::-1])
    for number, name in enumerate(regions):
        fields = {"Name": name, "Layer": number * layered, "LabelValue": 1 if layered else number + 1}
        for key, value in fields.items():
            image.SetMetaData(f"Segment{number}_{key}", str(value))
    sitk.WriteImage(image, path, True)
    return path


def load(path):
    return np.asanyarray(nib.load(path).dataobj)


def dice(a, b):
    return 2 * np.count_nonzero(a & b) / (np.count_nonzero(a) + np.count_nonzero(b))


def read_csv(path):
    with path.open(newline="", encoding="utf-8") as file:
        return list(csv.DictReader(file))


def run(*arguments, **options):
    return subprocess.run([sys.executable, *map(str, arguments)], capture_output=True, text=True, **options)


def quick_start(*folders):
    """The variables for a Python that imports MONAI sooner, and that looks for modules in these folders first."""
    paths = [*folders, ROOT / "tests/quick_start", os.environ.get("PYTHONPATH")]
    return os.environ | {"PYTHONPATH": os.pathsep.join(str(path) for path in paths if path)}


def program(name):
    """A program's path. CI installs them all, so there a missing one is a failure."""
    if (path := shutil.which(name)) is None and not os.environ.get("CI"):
        pytest.skip(f"{name} is not installed")
    return path or name


def flags(overrides):
    return [text for key, value in overrides.items() for text in (f"--{key}", str(value))]


def settings(overrides=TINY):
    return [f"{key}={value}" for key, value in overrides.items()]


def write_dataset(root, splits=("train", "train", "val", "test")):
    for index in range(len(splits)):
        phantom = chest_phantom((6, 64, 64), seed=index)
        for folder, voxels in (("images", phantom.hu), ("lungs", phantom.mask > 0), ("infection", phantom.mask == 3)):
            write_nifti(root / folder / f"c{index}.nii.gz", voxels.astype(np.int16), phantom.grid)
    (root / "cases.csv").write_text("case,patient,split\n" + "".join(f"c{i},p{i},{s}\n" for i, s in enumerate(splits)))
    return root


def ct_slices(hu, spacing, *, tilt=0.0, turned=(False, False), rescales=None, signed=False, bits=16):
    """One data set a slice.

    Args:
        tilt: the gantry's, in degrees. The slices still step along the table.
        turned: whether rows, and whether columns, run backwards, as for a prone or a feet-first patient.
    """
    study, series, frame_of_reference = (uid.generate_uid() for _ in range(3))
    across = np.array([1.0, 0, 0])
    down = np.array([0, np.cos(np.radians(tilt)), np.sin(np.radians(tilt))])
    slices = []
    for z, plane in enumerate(hu):
        origin, axes = np.array([0, 0, z * spacing[0]]), [down, across]
        for axis in np.flatnonzero(turned):
            origin = origin + axes[axis] * spacing[axis + 1] * (plane.shape[axis] - 1)
            axes[axis], plane = -axes[axis], np.flip(plane, axis)
        slope, intercept = rescales[z] if rescales else (1, 0 if signed else -1200)
        d = Dataset()
        d.file_meta = FileMetaDataset()
        d.file_meta.TransferSyntaxUID = uid.ExplicitVRLittleEndian
        d.update({"SpecificCharacterSet": "ISO_IR 100", **PATIENT})
        d.SOPClassUID, d.SOPInstanceUID, d.Modality = uid.CTImageStorage, uid.generate_uid(), "CT"
        d.StudyInstanceUID, d.SeriesInstanceUID, d.FrameOfReferenceUID = study, series, frame_of_reference
        d.ImageType, d.InstanceNumber, d.SeriesNumber = ["ORIGINAL", "PRIMARY", "AXIAL"], z + 1, 2
        d.ImagePositionPatient = origin.round(5).tolist()
        d.ImageOrientationPatient = np.concatenate(axes[::-1]).round(7).tolist()
        d.PixelSpacing, d.SliceThickness = np.round(spacing[1:], 7).tolist(), 1.5
        d.RescaleSlope, d.RescaleIntercept = slope, intercept
        d.Rows, d.Columns = plane.shape
        d.SamplesPerPixel, d.PhotometricInterpretation = 1, "MONOCHROME2"
        d.BitsAllocated, d.BitsStored, d.HighBit, d.PixelRepresentation = 16, bits, bits - 1, int(signed)
        d.PixelData = np.rint((plane - intercept) / slope).astype("i2" if signed else "u2").tobytes()
        slices.append(d)
    return slices


def compress(dataset, syntax):
    if syntax == uid.RLELossless:
        dataset.compress(syntax)
        return
    frames = dataset.pixel_array.reshape(-1, dataset.Rows, dataset.Columns)
    dataset.PixelData = encaps.encapsulate([bytes(ENCODERS[syntax](frame, dataset.BitsStored)) for frame in frames])
    dataset["PixelData"].VR, dataset["PixelData"].is_undefined_length = "OB", True
    dataset.file_meta.TransferSyntaxUID = syntax


def enhanced(slices):
    """The slices as the frames of one Enhanced CT file."""

    def group(source, **macros):
        item = Dataset()
        for sequence, keywords in macros.items():
            macro = Dataset()
            macro.update({keyword: source.get(keyword) for keyword in keywords})
            setattr(item, sequence, [macro])
        return item

    own = {
        "PlanePositionSequence": ["ImagePositionPatient"],
        "PixelValueTransformationSequence": ["RescaleSlope", "RescaleIntercept"],
    }
    shared = {
        "PlaneOrientationSequence": ["ImageOrientationPatient"],
        "PixelMeasuresSequence": ["PixelSpacing", "SliceThickness"],
    }
    d = slices[0]
    d.PerFrameFunctionalGroupsSequence = [group(source, **own) for source in slices]
    d.SharedFunctionalGroupsSequence = [group(d, **shared)]
    d.SOPClassUID, d.NumberOfFrames = uid.EnhancedCTImageStorage, len(slices)
    d.PixelData = b"".join(source.PixelData for source in slices)
    for keywords in (own | shared).values():
        for keyword in keywords:
            delattr(d, keyword)
    return d


def write_series(folder, slices, name="{:03}.dcm"):
    folder.mkdir(parents=True, exist_ok=True)
    for number, index in enumerate(np.random.default_rng(0).permutation(len(slices))):
        slices[index].save_as(folder / name.format(number), enforce_file_format=True)
    return folder


def write_pictures(root, pictures):
    for n, pair in enumerate(pictures):
        for folder, pixels in zip(("images", "masks"), pair, strict=True):
            (root / folder).mkdir(parents=True, exist_ok=True)
            Image.fromarray(pixels).save(root / folder / f"{n}.png")
    return root


def dicom_picture(path, pixels, modality, syntax=uid.ExplicitVRLittleEndian, **attributes):
    d = Dataset()
    d.SOPClassUID, d.SOPInstanceUID, d.Modality = uid.SecondaryCaptureImageStorage, uid.generate_uid(), modality
    d.set_pixel_data(
        np.ascontiguousarray(pixels), "RGB" if pixels.ndim == 3 else "MONOCHROME2", min(12, 8 * pixels.itemsize)
    )
    d.update(attributes)
    d.file_meta.TransferSyntaxUID = syntax
    d.save_as(path, enforce_file_format=True)
