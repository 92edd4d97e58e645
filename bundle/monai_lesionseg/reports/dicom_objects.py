"""A DICOM Segmentation and a TID 1500 measurement report, both referencing the source series."""

import io
import logging
from collections.abc import Mapping
from typing import Any

import highdicom as hd
import numpy as np
from pydicom import Dataset
from pydicom.sr.codedict import codes
from pydicom.sr.coding import Code
from pydicom.uid import generate_uid

from monai_lesionseg import __version__
from monai_lesionseg.errors import InputError
from monai_lesionseg.io.dicom import sorted_frames
from monai_lesionseg.io.dicom_headers import read_dataset
from monai_lesionseg.io.image import Image
from monai_lesionseg.measure.sides import INFECTION, LEFT, RIGHT

logging.getLogger("highdicom").setLevel(logging.WARNING)  # It narrates each step, with the source's UIDs.

_MAKER: dict[str, Any] = {
    "manufacturer": "lesionseg",
    "manufacturer_model_name": "lesionseg",
    "software_versions": __version__,
    "device_serial_number": "0",
    "instance_number": 1,
}
_NAMES = ("PatientName", "ReferringPhysicianName")
_MAY_BE_EMPTY = ("PatientID", "PatientBirthDate", "PatientSex", "StudyID", "StudyDate", "StudyTime", "AccessionNumber")
_MILLILITRE, _PERCENT = Code("ml", "UCUM", "milliliter"), Code("%", "UCUM", "percent")
_RATIO = Code("INFRATIO", "99LESIONSEG", "Infection ratio")
_LUNG_WITH_INFECTION = Code("LUNGVOL", "99LESIONSEG", "Lung volume, infection included")
_SEGMENTS = {
    LEFT: ("Left lung", codes.SCT.AnatomicalStructure, Code("44029006", "SCT", "Left lung")),
    RIGHT: ("Right lung", codes.SCT.AnatomicalStructure, Code("3341006", "SCT", "Right lung")),
    INFECTION: ("Infection", codes.SCT.MorphologicallyAbnormalStructure, Code("52988006", "SCT", "Lesion")),
}


def dicom_files(scan: Image, mask: np.ndarray, report: Mapping[str, Any]) -> dict[str, bytes]:
    """``seg.dcm`` and ``sr.dcm``. As DICOM requires, they repeat the source's patient and study attributes."""
    frames = sorted_frames(scan.source)
    sources = [_completed(read_dataset(file), scan) for file in dict.fromkeys(frame.file for frame in frames)]
    planes = scan.grid.from_axial(mask).T  # In the order of the frames, each as its file stores it.
    if len(sources) < len(frames):
        if len(sources) > 1:
            raise InputError(
                f"{scan.source}: a DICOM SEG cannot reference several multi-frame files. Leave out --dicom."
            )
        planes = planes[np.argsort([frame.index for frame in frames])]
    # highdicom's advice on how to write a person's name would quote it in the log, so it gets to see none.
    names = {keyword: str(sources[0].get(keyword) or "") for keyword in _NAMES}
    for source in sources:
        for keyword in _NAMES:
            setattr(source, keyword, "")
    segmentation = _segmentation(sources, planes, predicted=report["weights_sha256"] is not None)
    measurements = _measurements(sources, segmentation, report)
    return {"seg.dcm": _encode(segmentation, names), "sr.dcm": _encode(measurements, names)}


def _completed(source: Dataset, scan: Image) -> Dataset:
    """The header with what anonymisers remove although the standard requires it."""
    for keyword in _MAY_BE_EMPTY:
        source.setdefault(keyword, None)
    if not source.get("FrameOfReferenceUID"):
        source.FrameOfReferenceUID = generate_uid(entropy_srcs=[scan.source.uid])
    if not source.get("SOPInstanceUID"):
        source.SOPInstanceUID = source.file_meta.get("MediaStorageSOPInstanceUID") or generate_uid()
    if not source.get("SliceThickness"):
        source.SliceThickness = f"{scan.grid.spacing[0]:.6g}"
    return source


def _segmentation(sources: list[Dataset], planes: np.ndarray, *, predicted: bool) -> hd.seg.Segmentation:
    algorithm = hd.AlgorithmIdentificationSequence("lesionseg", codes.DCM.ArtificialIntelligence, __version__)
    segments = [
        hd.seg.SegmentDescription(
            segment_number=number,
            segment_label=label,
            segmented_property_category=category,
            segmented_property_type=kind,
            algorithm_type="AUTOMATIC" if predicted else "MANUAL",
            algorithm_identification=algorithm if predicted else None,
        )
        for number, (label, category, kind) in _SEGMENTS.items()
    ]
    return hd.seg.Segmentation(
        source_images=sources,
        pixel_array=np.ascontiguousarray(planes),
        segmentation_type="BINARY",
        segment_descriptions=segments,
        series_instance_uid=hd.UID(),
        series_number=900,
        sop_instance_uid=hd.UID(),
        series_description="lesionseg mask, research use only",
        content_label="LESIONSEG",
        **_MAKER,
    )


def _measurements(sources: list[Dataset], segmentation: hd.seg.Segmentation, report: Mapping[str, Any]) -> Dataset:
    groups = []
    for number, part in ((LEFT, report["left"]), (RIGHT, report["right"]), (INFECTION, report)):
        if part["infection_ratio"] is None:
            continue
        label, _, kind = _SEGMENTS[number]
        measurements = [hd.sr.Measurement(_RATIO, 100 * part["infection_ratio"], _PERCENT)]
        if part["lung_ml"] is not None:
            own_ml = part["infection_ml"] if number == INFECTION else part["lung_ml"] - part["infection_ml"]
            measurements.append(hd.sr.Measurement(codes.SCT.Volume, own_ml, _MILLILITRE))
            measurements.append(hd.sr.Measurement(_LUNG_WITH_INFECTION, part["lung_ml"], _MILLILITRE))
        segment = hd.sr.ReferencedSegment(
            segmentation.SOPClassUID,
            segmentation.SOPInstanceUID,
            number,
            source_series=hd.sr.SourceSeriesForSegmentation(sources[0].SeriesInstanceUID),
        )
        groups.append(
            hd.sr.VolumetricROIMeasurementsAndQualitativeEvaluations(
                hd.sr.TrackingIdentifier(hd.UID(), label),
                referenced_segment=segment,
                finding_type=kind,
                measurements=measurements,
            )
        )
    device = hd.sr.ObserverContext(codes.DCM.Device, hd.sr.DeviceObserverIdentifyingAttributes(hd.UID(), "lesionseg"))
    content = hd.sr.MeasurementReport(
        observation_context=hd.sr.ObservationContext(observer_device_context=device),
        procedure_reported=Code("24627-2", "LN", "CT Chest"),
        imaging_measurements=groups,
    )
    return hd.sr.ComprehensiveSR(
        evidence=[*sources, segmentation],
        content=content,
        series_instance_uid=hd.UID(),
        series_number=901,
        sop_instance_uid=hd.UID(),
        series_description="lesionseg figures, research use only",
        **_MAKER,
    )


def _encode(dataset: Dataset, names: dict[str, str]) -> bytes:
    for keyword, value in {"SpecificCharacterSet": "ISO_IR 192", **names}.items():
        setattr(dataset, keyword, value)
    buffer = io.BytesIO()
    dataset.save_as(buffer)
    return buffer.getvalue()
