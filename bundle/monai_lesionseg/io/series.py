"""Sort the files of CT series into series, also where an anonymiser has spoiled their UIDs."""

import hashlib
import os
from collections import Counter
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from typing import Self

import numpy as np
from pydicom import Dataset

from monai_lesionseg.io.dicom_headers import text_of
from monai_lesionseg.io.files import File
from monai_lesionseg.io.image import Source

_SAME_IN_A_SERIES = ("PatientID", "SeriesNumber", "SeriesDescription", "ConvolutionKernel", "Rows", "PixelSpacing")


@dataclass(frozen=True)
class Slice:
    """What a file's header says about the series that it belongs to.

    Attributes:
        traits: the values that all files of one series share.
        height: its position along the body, or None if it holds several frames or does not say.
    """

    file: File
    uid: str
    traits: tuple[str, ...]
    height: float | None

    @classmethod
    def of(cls, file: File, dataset: Dataset) -> Self:
        traits = tuple(text_of(dataset, keyword) for keyword in _SAME_IN_A_SERIES)
        position = text_of(dataset, "ImagePositionPatient").split("\\")
        return cls(file, text_of(dataset, "SeriesInstanceUID"), traits, float(position[2]) if position[2:] else None)


def group_series(slices: list[Slice], listed_files: Counter[str]) -> Iterator[Source]:
    """Group by SeriesInstanceUID, and by folder and header where that is blank or differs for every slice.

    Args:
        listed_files: how many files a DICOMDIR lists for each SeriesInstanceUID.
    """
    heights: dict[str, set[float | None]] = {}
    for one in slices:
        heights.setdefault(one.uid, set()).add(one.height)
    in_folder = Counter(one.file.location.parent for one in slices)
    by_uid: dict[str, list[Slice]] = {}
    strays: dict[object, list[Slice]] = {}
    for one in slices:
        if one.uid and (len(heights[one.uid]) > 1 or one.height is None):
            by_uid.setdefault(one.uid, []).append(one)
        else:
            folder = one.file.location.parent
            # An archive that files by series has then made a folder for each slice.
            strays.setdefault((folder if in_folder[folder] > 1 else folder.parent, one.traits), []).append(one)

    for group in strays.values():
        if _is_stack(group):
            yield _source(group, hashlib.sha256(repr(group[0].traits).encode()).hexdigest()[:32])
            continue
        for one in group:
            if one.uid:
                by_uid.setdefault(one.uid, []).append(one)
            else:
                yield _source([one], "")
    yield from (_source(group, uid, listed_files[uid]) for uid, group in by_uid.items())


def count_listed_files(dicomdir: Dataset) -> Counter[str]:
    """The images of each series in a DICOMDIR, whose records are written with each series before its images."""
    counts: Counter[str] = Counter()
    series = ""
    for record in dicomdir.get("DirectoryRecordSequence") or ():
        series = text_of(record, "SeriesInstanceUID") or series
        counts[series] += record.get("DirectoryRecordType") == "IMAGE"
    # Some writers list all series first, which would give every image to the last.
    return counts if sum(count > 0 for count in counts.values()) > (len(counts) - 1) / 2 else Counter()


def common_path(files: Iterable[File]) -> str:
    return os.path.commonpath([file.location for file in files]) or "."


def _is_stack(group: list[Slice]) -> bool:
    """Whether slices follow each other in steady steps, as slices picked from several scans would not."""
    gaps = np.diff(np.unique([one.height for one in group if one.height is not None]))
    return len(gaps) > 1 and bool(np.mean(np.abs(np.diff(gaps)) < 0.11) >= 0.3)


def _source(group: list[Slice], uid: str, listed_files: int = 0) -> Source:
    files = tuple(one.file for one in group)
    return Source(common_path(files), "dicom", files, uid, listed_files)
