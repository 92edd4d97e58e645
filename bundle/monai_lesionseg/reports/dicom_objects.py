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
from monai_lesionseg.io.region_names import LOBE_NAMES
from monai_lesionseg.measure.lobes import LOBES
from monai_lesionseg.measure.sides import INFECTION, LEFT, RIGHT
from monai_lesionseg.reports.dicom_sources import StandIns, patient_and_study, source_headers
from monai_lesionseg.reports.figure_tables import lobes_heading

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
_LOBE_SCORE = Code("LOBESCORE", "99LESIONSEG", "Lobe score, out of 5")
_CT_SEVERITY = Code("CTSS", "99LESIONSEG", "CT severity score (five lobes, out of 25)")
_NO_UNIT = Code("1", "UCUM", "no units")
# Each segment's label, its category (CID 7150), its type (CID 7151) and its side (CID 244).
_SEGMENTS = {
    LEFT: ("Left lung", codes.SCT.AnatomicalStructure, codes.SCT.Lung, codes.SCT.Left),
    RIGHT: ("Right lung", codes.SCT.AnatomicalStructure, codes.SCT.Lung, codes.SCT.Right),
    INFECTION: ("Infection", codes.SCT.MorphologicallyAbnormalStructure, codes.SCT.Lesion, None),
}
_LOBE_TYPES = {
    "upper": codes.SCT.UpperLobeOfLung,
    "middle": codes.SCT.MiddleLobeOfRightLung,
    "lower": codes.SCT.LowerLobeOfLung,
}
# The lobes follow the three segments of the mask, and overlap them.
_LOBE_SEGMENTS = {
    INFECTION + value: (
        name.capitalize(),
        codes.SCT.AnatomicalStructure,
        _LOBE_TYPES[name.split()[1]],
        codes.SCT.Left if name.startswith("left") else codes.SCT.Right,
    )
    for value, name in LOBE_NAMES.items()
}


def dicom_files(
    scan: Image, mask: np.ndarray, report: Mapping[str, Any], lobe_map: np.ndarray | None = None
) -> dict[str, bytes]:
    """``seg.dcm`` and ``sr.dcm``. As DICOM requires, they repeat the source's patient and study attributes."""
    uids = StandIns()
    sources, slices = source_headers(scan.source, read_stack(scan.source), uids)

    def frames(volume: np.ndarray) -> np.ndarray:
        """The slices in the order of the frames, each as its file stores it."""
        return np.ascontiguousarray(scan.grid.from_axial(volume).T[slices])

    pixels = frames(mask) if lobe_map is None else _overlapping(frames(mask), frames(lobe_map))
    segmentation = _segmentation(sources, pixels, report)
    measurements = _measurements(sources, segmentation, report)
    attributes = patient_and_study(scan.source)
    return {"seg.dcm": _encode(segmentation, attributes, uids), "sr.dcm": _encode(measurements, attributes, uids)}


def _overlapping(mask: np.ndarray, lobe_map: np.ndarray) -> np.ndarray:
    """A last axis with an entry for each segment, which is how highdicom takes segments that overlap."""
    layers = np.empty((len(_SEGMENTS) + len(_LOBE_SEGMENTS), *mask.shape), np.uint8)
    for number, layer in enumerate(layers, start=1):
        layer[:] = mask == number if number in _SEGMENTS else lobe_map == number - INFECTION
    return np.moveaxis(layers, 0, -1)


def _segmentation(sources: list[Dataset], pixels: np.ndarray, report: Mapping[str, Any]) -> hd.seg.Segmentation:
    algorithm = hd.AlgorithmIdentificationSequence("lesionseg", codes.DCM.ArtificialIntelligence, __version__)
    segments = []
    for number, (label, category, kind, side) in (_SEGMENTS | (_LOBE_SEGMENTS if report.get("lobes") else {})).items():
        is_lobe = number in _LOBE_SEGMENTS
        predicted = report["lobes_source"] == "estimated" if is_lobe else report["weights_sha256"] is not None
        segment = hd.seg.SegmentDescription(
            segment_number=number,
            segment_label=label,
            segmented_property_category=category,
            segmented_property_type=kind,
            algorithm_type="AUTOMATIC" if predicted else "MANUAL",
            algorithm_identification=algorithm if predicted else None,
        )
        if is_lobe:
            segment.SegmentDescription = lobes_heading(report)
        if side:
            modifiers = [hd.sr.CodedConcept.from_code(side)]
            segment.SegmentedPropertyTypeCodeSequence[0].SegmentedPropertyTypeModifierCodeSequence = modifiers
        segments.append(segment)
    return hd.seg.Segmentation(
        source_images=sources,
        pixel_array=pixels,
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
    parts = {LEFT: report["left"], RIGHT: report["right"], INFECTION: report}
    if report.get("lobes"):
        parts |= {number: report["lobes"][name] for number, name in zip(_LOBE_SEGMENTS, LOBES, strict=True)}
    for number, part in parts.items():
        if part["infection_ratio"] is None:
            continue
        label, _, kind, side = (_SEGMENTS | _LOBE_SEGMENTS)[number]
        measurements = [hd.sr.Measurement(_RATIO, 100 * part["infection_ratio"], _PERCENT)]
        if part["lung_ml"] is not None:
            own_ml = part["infection_ml"] if number == INFECTION else part["lung_ml"] - part["infection_ml"]
            own_ml = part["lung_ml"] if number in _LOBE_SEGMENTS else own_ml  # A lobe's segment holds its infection.
            measurements.append(hd.sr.Measurement(codes.SCT.Volume, own_ml, _MILLILITRE))
            measurements.append(hd.sr.Measurement(_LUNG_WITH_INFECTION, part["lung_ml"], _MILLILITRE))
        if number in _LOBE_SEGMENTS:
            label += f" ({report['lobes_source']})"
        for key, concept in (("score", _LOBE_SCORE), ("ct_severity_score", _CT_SEVERITY)):
            if part.get(key) is not None:
                measurements.append(hd.sr.Measurement(concept, part[key], _NO_UNIT))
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
