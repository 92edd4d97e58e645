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

from monai_lesionseg import __version__
from monai_lesionseg.io.dicom_stack import read_stack
from monai_lesionseg.io.image import Image
from monai_lesionseg.measure.sides import INFECTION, LEFT, RIGHT
from monai_lesionseg.reports.dicom_sources import StandIns, patient_and_study, source_headers

logging.getLogger("highdicom").setLevel(logging.WARNING)  # It narrates each step, with the source's UIDs.

_MAKER: dict[str, Any] = {
    "manufacturer": "lesionseg",
    "manufacturer_model_name": "lesionseg",
    "software_versions": __version__,
    "device_serial_number": "0",
    "instance_number": 1,
}
_MILLILITRE, _PERCENT = Code("ml", "UCUM", "milliliter"), Code("%", "UCUM", "percent")
_RATIO = Code("INFRATIO", "99LESIONSEG", "Infection ratio")
_LUNG_WITH_INFECTION = Code("LUNGVOL", "99LESIONSEG", "Lung volume, infection included")
# Each segment's label, its category (CID 7150), its type (CID 7151) and its side (CID 244).
_SEGMENTS = {
    LEFT: ("Left lung", codes.SCT.AnatomicalStructure, codes.SCT.Lung, codes.SCT.Left),
    RIGHT: ("Right lung", codes.SCT.AnatomicalStructure, codes.SCT.Lung, codes.SCT.Right),
    INFECTION: ("Infection", codes.SCT.MorphologicallyAbnormalStructure, codes.SCT.Lesion, None),
}


def dicom_files(scan: Image, mask: np.ndarray, report: Mapping[str, Any]) -> dict[str, bytes]:
    """``seg.dcm`` and ``sr.dcm``. As DICOM requires, they repeat the source's patient and study attributes."""
    uids = StandIns()
    sources, slices = source_headers(scan.source, read_stack(scan.source), uids)
    planes = scan.grid.from_axial(mask).T[slices]  # In the order of the frames, each as its file stores it.
    segmentation = _segmentation(sources, planes, predicted=report["weights_sha256"] is not None)
    measurements = _measurements(sources, segmentation, report)
    attributes = patient_and_study(scan.source)
    return {"seg.dcm": _encode(segmentation, attributes, uids), "sr.dcm": _encode(measurements, attributes, uids)}


def _segmentation(sources: list[Dataset], planes: np.ndarray, *, predicted: bool) -> hd.seg.Segmentation:
    algorithm = hd.AlgorithmIdentificationSequence("lesionseg", codes.DCM.ArtificialIntelligence, __version__)
    segments = []
    for number, (label, category, kind, side) in _SEGMENTS.items():
        segment = hd.seg.SegmentDescription(
            segment_number=number,
            segment_label=label,
            segmented_property_category=category,
            segmented_property_type=kind,
            algorithm_type="AUTOMATIC" if predicted else "MANUAL",
            algorithm_identification=algorithm if predicted else None,
        )
        if side:
            modifiers = [hd.sr.CodedConcept.from_code(side)]
            segment.SegmentedPropertyTypeCodeSequence[0].SegmentedPropertyTypeModifierCodeSequence = modifiers
        segments.append(segment)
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
        label, _, kind, side = _SEGMENTS[number]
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
                finding_sites=[hd.sr.FindingSite(codes.SCT.Lung, laterality=side)],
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


def _encode(dataset: Dataset, attributes: Dataset, uids: StandIns) -> bytes:
    uids.restore(dataset)
    dataset.update(attributes)
    buffer = io.BytesIO()
    dataset.save_as(buffer)
    return buffer.getvalue()
