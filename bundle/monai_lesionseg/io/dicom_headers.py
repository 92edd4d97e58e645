"""What DICOM headers say: whether a task can take a file, where its frames lie, and what their values mean."""

import re
from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any

import numpy as np
import pydicom
from pydicom import Dataset, uid
from pydicom.datadict import dictionary_VR
from pydicom.multival import MultiValue

from monai_lesionseg.errors import InputError, reading
from monai_lesionseg.io.files import File

_CT_CLASSES = {uid.CTImageStorage, uid.EnhancedCTImageStorage, uid.LegacyConvertedEnhancedCTImageStorage}
_MAX_TILT_DEGREES = 40
_PROJECTION = re.compile(r"(?<![A-Z])(MIPS?|MIN[ _-]?IP|MAX[ _-]?IP|(MAX|MIN)(IMUM)?[ _-]INTENSITY|VRT)(?![A-Z])")
_RAW_SUFFIXES = (".img", ".raw", ".zraw")
_LATERAL_VIEWS = ("LL", "RL", "LAT", "LATERAL")
# Common terms of PS3.16 Annex L. Sites also write their own, which say nothing sure.
_BODY_PARTS = {
    *("ABDOMEN", "ANKLE", "ARM", "BREAST", "CHEST", "CSPINE", "ELBOW", "FINGER", "FOOT", "HAND", "HEAD", "HEART"),
    *("HIP", "KIDNEY", "KNEE", "LEG", "LIVER", "LSPINE", "NECK", "PELVIS", "SHOULDER", "SKULL", "THYROID", "WRIST"),
}


@dataclass(frozen=True, eq=False)
class Frame:
    """One slice of a file.

    Attributes:
        position: its first pixel, in LPS mm.
        axes: ``(2, 3)``, the steps in LPS mm from one column to the next and from one row to the next.
        rescale: slope and intercept from stored values to HU.
        claims_hu: False if the header calls the unit of the rescaled values unspecified.
        thickness: in mm, or 0 if the header gives none.
        number: the file's InstanceNumber.
    """

    file: File
    index: int
    size: tuple[int, int]
    position: np.ndarray
    axes: np.ndarray
    rescale: tuple[float, float]
    claims_hu: bool
    thickness: float
    number: int | None

    @property
    def normal(self) -> np.ndarray:
        normal = np.cross(*self.axes)
        return normal / np.linalg.norm(normal)


def is_dicom(file: File) -> bool:
    """Whether a file has DICOM's prefix, or starts with a group that files without the preamble start with."""
    with reading(file, "a file"), file.open() as stream:
        start = stream.read(132)
    has_group = start[:2] in (b"\x02\x00", b"\x08\x00") and start[3:4] == b"\x00"
    return start[128:] == b"DICM" or (has_group and file.location.suffix.lower() not in _RAW_SUFFIXES)


def read_dataset(file: File, *, pixels: bool = False) -> Dataset:
    with reading(file, "DICOM"), file.open() as stream:
        dataset = pydicom.dcmread(stream, stop_before_pixels=not pixels, force=True)
    if "TransferSyntaxUID" not in dataset.file_meta:
        dataset.file_meta.TransferSyntaxUID = uid.ImplicitVRLittleEndian  # The standard's default.
    return dataset


def text_of(dataset: Dataset, keyword: str) -> str:
    """An attribute's text as the file has it, for comparing.

    Exports are full of slightly invalid values, which pydicom would quote in a warning if it parsed them.
    """
    value = getattr(dataset.get_item(keyword), "value", None)
    return (value.decode("latin-1") if isinstance(value, bytes) else str(value or "")).strip(" \0")


def tags_of(file: File, keywords: Iterable[str]) -> dict[str, str]:
    """The text of some attributes of a file, with a backslash between several values. An absent one is empty."""
    dataset, tags = read_dataset(file), {}
    for keyword in keywords:
        if dictionary_VR(keyword) in ("UI", "IS", "DS", "CS", "DA", "TM", "DT", "AS"):  # These are plain ASCII.
            tags[keyword] = text_of(dataset, keyword)
        else:
            values = value if isinstance(value := dataset.get(keyword), MultiValue | list) else [value]
            tags[keyword] = "\\".join(str(part) for part in values if part is not None)
    return tags


def whole_number(dataset: Dataset, keyword: str) -> int | None:
    """The value of an integer string, or None if it is absent or malformed."""
    return int(text) if (text := text_of(dataset, keyword)).isdecimal() else None


@dataclass(frozen=True)
class Wanted:
    """Which DICOM images a task takes: axial CT series, or else single images of other modalities.

    Attributes:
        body_parts: the standard's terms for what single images may show. Any will do if there are none.
        any_series: take series of these modalities in any plane.
        channels: how many files, ending in ``_0000``, ``_0001`` and so on, make one image.
    """

    modalities: tuple[str, ...] = ("CT",)
    body_parts: tuple[str, ...] = ()
    any_series: bool = False
    channels: int = 1

    @property
    def is_series(self) -> bool:
        return self.any_series or "CT" in self.modalities

    def why_not(self, dataset: Dataset) -> str | None:
        """What a file is instead, or None if it is wanted."""
        if (modality := dataset.get("Modality") or self.modalities[0]) not in self.modalities:
            return f"its modality is {modality}, not {' or '.join(self.modalities)}"
        if modality == "SEG":
            return None
        if self.any_series:
            if of_frame(dataset, 0, "PlanePositionSequence", "ImagePositionPatient") is None:
                return "it has no position, so it is no slice of a series"
            return "it is a scout (localizer)" if "LOCALIZER" in (dataset.get("ImageType") or ()) else None
        if self.is_series:
            return _why_not_axial_ct(dataset)
        part = str(dataset.get("BodyPartExamined") or "").upper()
        if self.body_parts and part in _BODY_PARTS and part not in self.body_parts:
            return f"it shows the body part {part}, not {self.body_parts[0]}"
        sideways = {"A", "P"} & {direction[:1] for direction in dataset.get("PatientOrientation") or ()}
        if "CHEST" in self.body_parts and (sideways or dataset.get("ViewPosition") in _LATERAL_VIEWS):
            return "it is a lateral view, not a frontal one"
        return None


AXIAL_CT = Wanted()
MASKS = Wanted(("CT", "SEG"))


def _why_not_axial_ct(dataset: Dataset) -> str | None:
    kind = dataset.get("SOPClassUID") or dataset.file_meta.get("MediaStorageSOPClassUID")
    if kind and kind not in _CT_CLASSES:
        return f"it is a {uid.UID(kind).name.removesuffix(' Storage')}, such as a dose report, not a CT image"
    if "LOCALIZER" in (dataset.get("ImageType") or ()):
        return "it is a scout (localizer)"
    cosines = of_frame(dataset, 0, "PlaneOrientationSequence", "ImageOrientationPatient")
    if cosines and abs(cosines[0] * cosines[4] - cosines[1] * cosines[3]) < np.cos(np.radians(_MAX_TILT_DEGREES)):
        return "it is coronal or sagittal, not axial"
    image_type = of_frame(dataset, 0, "CTImageFrameTypeSequence", "FrameType") or dataset.get("ImageType") or ()
    described = f"{image_type} {text_of(dataset, 'SeriesDescription')} {dataset.get('VolumeBasedCalculationTechnique')}"
    if _PROJECTION.search(described.upper()) or {"MAXIMUM", "MINIMUM"} & set(image_type):
        return "it is a projection (MIP or MinIP), whose values are not the densities of a slice"
    if (unit := _unit_of(dataset, 0)) not in ("HU", "US"):
        return f"its RescaleType is {unit}, not HU"
    return None


def _unit_of(dataset: Dataset, index: int) -> str:
    """The RescaleType. It may be left out for HU, and US stands for unspecified (PS3.3 C.8.2.1, C.11.1.1.2)."""
    unit = str(of_frame(dataset, index, "PixelValueTransformationSequence", "RescaleType") or "HU").strip().upper()
    return "HU" if unit.startswith("HOUN") or unit == "H.U." else unit


def frames_of(file: File, dataset: Dataset) -> list[Frame]:
    def required(index: int, sequence: str, keyword: str) -> Any:
        value = of_frame(dataset, index, sequence, keyword)
        if value is None or value == "":
            raise InputError(f"{file}: it has no {keyword}; it is truncated or was stripped. Export the series again.")
        return np.array(value, float)

    frames = []
    for index in range(int(dataset.get("NumberOfFrames") or 1)):
        cosines = required(index, "PlaneOrientationSequence", "ImageOrientationPatient").reshape(2, 3)
        position = required(index, "PlanePositionSequence", "ImagePositionPatient")
        between_rows, between_columns = required(index, "PixelMeasuresSequence", "PixelSpacing")
        slope, intercept = (
            of_frame(dataset, index, "PixelValueTransformationSequence", keyword)
            for keyword in ("RescaleSlope", "RescaleIntercept")
        )
        axes = cosines * [[between_columns], [between_rows]]
        rescale = float(slope or 1), float(intercept or 0)
        size, claims_hu = (dataset.Columns, dataset.Rows), _unit_of(dataset, index) == "HU"
        thickness = float(of_frame(dataset, index, "PixelMeasuresSequence", "SliceThickness") or 0)
        number = whole_number(dataset, "InstanceNumber")
        frames.append(Frame(file, index, size, position, axes, rescale, claims_hu, thickness, number))
    return frames


def of_frame(dataset: Dataset, index: int, sequence: str, keyword: str) -> Any:
    """An attribute from the frame's own functional group, the shared one, or the top level (PS3.3 C.7.6.16)."""
    for groups, item in (("PerFrameFunctionalGroupsSequence", index), ("SharedFunctionalGroupsSequence", 0)):
        if dataset.get(groups) and (macro := dataset[groups][item].get(sequence)) and keyword in macro[0]:
            return macro[0].get(keyword)
    return dataset.get(keyword)
