"""The headers of a series as a SEG or an SR may refer to them.

Scanners and anonymisers bend the standard in ways that highdicom refuses. So it gets clean headers that hold only
the geometry and the UIDs, and the patient's and the study's attributes are put into its output afterwards.
"""

import re
from collections.abc import Sequence
from typing import Any

import numpy as np
from pydicom import Dataset, config, uid
from pydicom.dataset import FileMetaDataset
from pydicom.valuerep import format_number_as_ds

from monai_lesionseg.errors import InputError
from monai_lesionseg.io.dicom_headers import Frame, frames_of, read_dataset, text_of
from monai_lesionseg.io.dicom_stack import Stack
from monai_lesionseg.io.image import Source

_DATE, _TIME = r"\d{4}(0[1-9]|1[0-2])(0[1-9]|[12]\d|3[01])", r"([01]\d|2[0-3])([0-5]\d([0-5]\d(\.\d{1,6})?)?)?"
# The attributes that both objects must have, if only empty, each with its form if it has one (PS3.5 6.2).
_PATIENT_AND_STUDY = {
    **dict.fromkeys(("PatientName", "PatientID", "ReferringPhysicianName", "StudyID", "AccessionNumber"), ""),
    "PatientSex": "[MFO]",
    "PatientBirthDate": _DATE,
    "StudyDate": _DATE,
    "StudyTime": _TIME,
}
_IF_PRESENT = (
    *("IssuerOfPatientID", "StudyDescription"),
    *("PatientIdentityRemoved", "DeidentificationMethod", "DeidentificationMethodCodeSequence"),
)


def patient_and_study(source: Source) -> Dataset:
    """The attributes to repeat. A malformed one is left empty, which the standard reads as unknown."""
    header, attributes = read_dataset(source.files[0]), Dataset()
    attributes.SpecificCharacterSet = "ISO_IR 192"
    for keyword, form in _PATIENT_AND_STUDY.items():
        if form:
            text = re.sub("[-.]" if form == _DATE else ":", "", text_of(header, keyword).upper())
            setattr(attributes, keyword, text if re.fullmatch(form, text) else "")
        else:
            setattr(attributes, keyword, str(header.get(keyword) or ""))
    for keyword in _IF_PRESENT:
        if header.get(keyword):
            attributes.add(header[keyword])
    return attributes


class StandIns:
    """Valid UIDs that take the place of a source's own while an object is built.

    Anonymisers write UIDs that are invalid. They must be repeated all the same, and pydicom would quote each one.
    """

    def __init__(self) -> None:
        self.originals: dict[str, str] = {}

    def take(self, original: str) -> str:
        stand_in = uid.generate_uid()
        self.originals[stand_in] = original or stand_in
        return stand_in

    def restore(self, dataset: Dataset) -> None:
        for element in dataset.iterall():
            if element.VR == "UI" and (original := self.originals.get(str(element.value))):
                element.validation_mode = config.IGNORE
                element.value = original


def source_headers(source: Source, stack: Stack, uids: StandIns) -> tuple[list[Dataset], np.ndarray]:
    """The header of each file, and the slice of the grid for each of their frames in turn."""
    files = list(dict.fromkeys(frame.file for frame in stack.frames))
    originals = [read_dataset(file) for file in files]
    shared = _shared_attributes(source, originals[0], stack, uids)
    if len(files) == len(stack.frames) and not any("PerFrameFunctionalGroupsSequence" in one for one in originals):
        headers = [_header(original, shared, uids) for original in originals]
        for header, frame in zip(headers, stack.frames, strict=True):
            header.update(_plane(stack))
            header.ImagePositionPatient = _numbers(frame.position)
        return headers, stack.slice_of_frame
    if len(files) > 1:
        raise InputError(f"{source}: a DICOM SEG cannot reference several multi-frame files. Leave out --dicom.")
    frames, header = frames_of(files[0], originals[0]), _header(originals[0], shared, uids)
    _add_functional_groups(header, frames, stack)
    positions = np.array([frame.position for frame in stack.frames])
    nearest = [np.linalg.norm(positions - frame.position, axis=1).argmin() for frame in frames]
    return [header], stack.slice_of_frame[nearest]


def _shared_attributes(source: Source, first: Dataset, stack: Stack, uids: StandIns) -> dict[Any, Any]:
    """What all headers must agree on, with a UID made up for each that an anonymiser has removed."""
    stamp = repr(source.files[0].stamp())
    shared = {
        keyword: uids.take(text_of(first, keyword) or uid.generate_uid(entropy_srcs=[keyword, stamp]))
        for keyword in ("StudyInstanceUID", "SeriesInstanceUID", "FrameOfReferenceUID")
    }
    columns, rows = stack.frames[0].size
    return {**dict.fromkeys(_PATIENT_AND_STUDY), **shared, "Modality": "CT", "Rows": rows, "Columns": columns}


def _header(original: Dataset, shared: dict[Any, Any], uids: StandIns) -> Dataset:
    header, meta = Dataset(), original.file_meta
    header.update(shared)
    header.file_meta = FileMetaDataset()
    header.SOPClassUID = text_of(original, "SOPClassUID") or uid.CTImageStorage
    header.SOPInstanceUID = uids.take(
        text_of(original, "SOPInstanceUID") or text_of(meta, "MediaStorageSOPInstanceUID")
    )
    if original.get("LossyImageCompression") == "01":
        header.LossyImageCompression = "01"
    return header


def _plane(stack: Stack) -> dict[Any, Any]:
    """One orientation and spacing for all slices, with the right angle that rounding took from the source's."""
    first = stack.frames[0]
    spacing = np.linalg.norm(first.axes, axis=1)
    across = first.axes[0] / spacing[0]
    return {
        "ImageOrientationPatient": _numbers([*across, *np.cross(first.normal, across)]),
        "PixelSpacing": _numbers(spacing[::-1]),
        "SliceThickness": _numbers([first.thickness or stack.grid.spacing[0]])[0],
    }


def _add_functional_groups(header: Dataset, frames: Sequence[Frame], stack: Stack) -> None:
    def item(**attributes: Any) -> list[Dataset]:
        dataset = Dataset()
        for keyword, value in attributes.items():
            setattr(dataset, keyword, value)
        return [dataset]

    plane = _plane(stack)
    header.NumberOfFrames = len(frames)
    header.SharedFunctionalGroupsSequence = item(
        PlaneOrientationSequence=item(ImageOrientationPatient=plane.pop("ImageOrientationPatient")),
        PixelMeasuresSequence=item(**plane),
    )
    header.PerFrameFunctionalGroupsSequence = [
        item(PlanePositionSequence=item(ImagePositionPatient=_numbers(frame.position)))[0] for frame in frames
    ]


def _numbers(values: Sequence[float] | np.ndarray) -> list[str]:
    return [format_number_as_ds(round(float(value), 12)) for value in values]
