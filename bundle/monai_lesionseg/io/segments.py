"""Masks whose regions have names: 3D Slicer's segmentations, DICOM SEG, and a file for each region."""

import functools
import re
from collections.abc import Callable, Collection, Iterator, Mapping
from dataclasses import dataclass

import numpy as np
from pydicom import Dataset

from monai_lesionseg.errors import InputError, reading
from monai_lesionseg.io.dicom_headers import frames_of, of_frame, read_dataset, text_of
from monai_lesionseg.io.dicom_pixels import stored_frames
from monai_lesionseg.io.dicom_stack import read_stack
from monai_lesionseg.io.files import File
from monai_lesionseg.io.grid import LPS_TO_RAS, Grid
from monai_lesionseg.io.image import Image, Source
from monai_lesionseg.io.itk import ItkVolume, read_header
from monai_lesionseg.io.region_names import is_other_structure, meanings, value_for

Piece = tuple[tuple[slice, ...], np.ndarray]
"""A box in the axial view of the scan, and which of its voxels are set."""


@dataclass(frozen=True)
class Segment:
    """One named region of a mask.

    Attributes:
        value: its label value in the file, if it has one that is its own.
        pieces: reads its voxels.
    """

    name: str
    value: int | None
    pieces: Callable[[], Iterator[Piece]]


def paint(
    mask: object, segments: list[Segment], image: Image, names: Mapping[int, str], allowed: Collection[int] | None
) -> np.ndarray:
    """The label image of the segments, each with its value in ``names``."""
    labels = np.zeros(image.voxels.shape[:3], np.uint8)
    # Where regions overlap, infection goes over the lung, and a side or a lobe over the lung as a whole.
    ranked = sorted(
        _valued(mask, segments, names, allowed),
        key=lambda pair: ("infection" in meanings(pair[0].name), len(meanings(pair[0].name))),
    )
    for segment, value in ranked:
        for box, voxels in segment.pieces():
            labels[box][voxels] = value
    return labels


def segment_names(source: Source) -> list[str]:
    """The names in a mask's header, without reading its voxels."""
    with reading(source, "a mask"):
        if source.format == "dicom-seg":
            return [_segment_name(item) for item in read_dataset(source.files[0]).SegmentSequence]
        header = read_header(source.files[0]) if source.format == "itk" else b""
        return [name.decode() for name in re.findall(rb"^Segment\d+_Name:=([^\r\n]*)", header, re.MULTILINE)]


def slicer_segments(file: File, volume: ItkVolume, scan: Image) -> list[Segment]:
    """The segments of a ``.seg.nrrd``. Slicer crops it to them, and puts those that overlap into further layers."""

    def pieces(layer: int, value: int | None) -> Iterator[Piece]:
        with reading(file, "a segmentation"):
            values = volume.layers[..., layer]
        yield from _placed(file, values == value if value else values != 0, volume.grid, scan)

    segments: list[Segment] = []
    while (name := volume.fields.get(f"Segment{len(segments)}_Name")) is not None:
        prefix = f"Segment{len(segments)}_"
        with reading(file, "a segmentation"):
            # Before Slicer 4.11, each segment had a layer of its own, and neither field.
            layer = int(volume.fields.get(f"{prefix}Layer", len(segments)))
            value = int(volume.fields.get(f"{prefix}LabelValue", 0)) or None
        own_value = value if volume.layers.shape[-1] == 1 else None
        segments.append(Segment(name, own_value, functools.partial(pieces, layer, value)))
    return segments


def dicom_segments(file: File, scan: Image) -> list[Segment]:
    """The segments of a DICOM SEG (PS3.3 C.8.20): binary, fractional or a label map."""
    with reading(file, "a DICOM SEG"):
        header = read_dataset(file)
        count = int(header.get("NumberOfFrames") or 1)
        Grid.checked(file, (header.Columns, header.Rows, 1), LPS_TO_RAS, None).require_room(file, 1, copies=count)
        _require_same_scan(file, header, scan)
        frames, planes = frames_of(file, header), list(stored_frames(file, read_dataset(file, pixels=True)))
        owners = [of_frame(header, n, "SegmentIdentificationSequence", "ReferencedSegmentNumber") for n in range(count)]
        is_label_map = header.get("SegmentationType") == "LABELMAP"
        half = (header.get("MaximumFractionalValue") or 1) / 2
        names = {int(item.SegmentNumber): _segment_name(item) for item in header.SegmentSequence}
    stack = read_stack(scan.source) if scan.source.format == "dicom" else None
    step = LPS_TO_RAS[:3, :3] @ scan.grid.axial_affine[:3, 0]

    def pieces(number: int) -> Iterator[Piece]:
        for frame, plane, owner in zip(frames, planes, owners, strict=True):
            if not (is_label_map or owner == number):
                continue
            voxels = (plane == number if is_label_map else plane >= half).T[..., None]
            for position in stack.positions_for(frame.position) if stack else [frame.position]:
                affine = np.vstack([np.column_stack([*frame.axes, step, position]), [0, 0, 0, 1]])
                yield from _placed(file, voxels, Grid.checked(file, voxels.shape, LPS_TO_RAS @ affine), scan)

    return [Segment(name, None, functools.partial(pieces, number)) for number, name in names.items() if number]


def _valued(
    mask: object, segments: list[Segment], names: Mapping[int, str], allowed: Collection[int] | None
) -> list[tuple[Segment, int]]:
    """The wanted segments with their values. To pass over one that might be infection would give a wrong figure."""
    wanted = [(segment, value) for segment in segments if (value := value_for(segment.name, names))]
    # A lobe stands in for a lung that has no segment. Beside one, it would bring back what a person erased from that.
    kinds = [(meanings(segment.name) or [""])[0] for segment, _ in wanted]
    lungs = {value for (_, value), kind in zip(wanted, kinds, strict=True) if kind.endswith("lung")}
    wanted = [
        pair for pair, kind in zip(wanted, kinds, strict=True) if not (kind.endswith("lobe") and pair[1] in lungs)
    ]
    unknown = [
        segment
        for segment in segments
        if not (value_for(segment.name, names) or meanings(segment.name) or is_other_structure(segment.name))
    ]
    known = f"The known names are {', '.join(dict.fromkeys(names.values()))}."
    # When Slicer imports a label image, it keeps the values and calls them Segment_1 and so on.
    values = range(1, 256) if allowed is None else allowed
    if len(unknown) == len(segments) and all(segment.value in values for segment in segments):
        return [(segment, segment.value or 0) for segment in segments]
    if unknown:
        raise InputError(f"{mask}: the name {unknown[0].name!r} has no known meaning. Rename or remove it. {known}")
    if not wanted:
        raise InputError(f"{mask}: none of its regions is one that is needed here. {known}")
    return wanted


def _segment_name(item: Dataset) -> str:
    """The label, unless that is a mere number and the coded type says more."""
    label = str(item.get("SegmentLabel") or "")
    if label.lower().strip("0123456789 _") not in ("", "segment", "label"):
        return label
    codes = list(item.get("SegmentedPropertyTypeCodeSequence") or ())
    modifiers = [own for code in codes for own in code.get("SegmentedPropertyTypeModifierCodeSequence") or ()]
    return " ".join(str(code.get("CodeMeaning", "")) for code in (*modifiers, *codes)) or label


def _require_same_scan(file: File, header: Dataset, scan: Image) -> None:
    """Two scans from one scanner can have the very same grid."""
    if scan.source.format != "dicom":
        return
    keyword = "FrameOfReferenceUID"
    own, others = text_of(header, keyword), (text_of(read_dataset(one), keyword) for one in scan.source.files)
    if own and not any(other in (own, "") for other in others):
        raise InputError(f"{file}: it belongs to another scan than {scan.source}: their {keyword}s differ.")


def _placed(file: File, voxels: np.ndarray, grid: Grid, scan: Image) -> Iterator[Piece]:
    """Find where a part of a mask lies in its scan. It may reach beyond the scan where it is empty."""
    if not voxels.any():
        return
    offset = scan.grid.offset_of(grid)
    if offset is None:
        raise InputError(
            f"{file}: its voxels do not lie on those of {scan.source}. "
            "Export the segmentation with that scan as its reference volume."
        )
    axial = grid.to_axial(voxels)
    starts, stops = (np.clip(corner, 0, scan.voxels.shape) for corner in (offset, offset + axial.shape))
    inside = axial[tuple(map(slice, np.maximum(starts - offset, 0), np.maximum(stops - offset, 0), strict=True))]
    if np.count_nonzero(inside) < np.count_nonzero(axial):
        raise InputError(f"{file}: it marks voxels outside {scan.source}. Check that it is that scan's mask.")
    yield tuple(map(slice, starts, stops, strict=True)), inside
