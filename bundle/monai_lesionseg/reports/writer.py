"""From a result to the files of a case."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np
from pydicom.datadict import tag_for_keyword

from monai_lesionseg.errors import InputError
from monai_lesionseg.io.dicom_headers import tags_of
from monai_lesionseg.io.files import encode_json
from monai_lesionseg.io.grid import Grid
from monai_lesionseg.io.image import Image, Source
from monai_lesionseg.io.nifti import volume_files
from monai_lesionseg.io.pictures import encode_label_picture, encode_percent_picture
from monai_lesionseg.measure.sides import INFECTION
from monai_lesionseg.reports.case_page import case_page


class ReportWriter:
    """Gives a case's output, from file name to content, with ``report.json`` last.

    Args:
        labels: the name of each value of the mask.
        window: the values shown as black and white, or None for the scan's own range.
        tags: DICOM keywords to copy into the report. No other header value gets there.
        dicom: also give a DICOM SEG and a TID 1500 SR, where the input is DICOM.
        in_cohort: whether the page links to an index in the folder above it.
    """

    def __init__(
        self,
        labels: Mapping[str, str],
        window: Sequence[float] | None,
        tags: str | Sequence[str] = (),
        *,
        dicom: bool = False,
        in_cohort: bool = True,
    ) -> None:
        self.labels, self.window, self.in_cohort = labels, window, in_cohort
        self.tags = tags.split(",") if isinstance(tags, str) else list(tags)
        if unknown := [keyword for keyword in self.tags if tag_for_keyword(keyword) is None]:
            raise InputError(f"{unknown[0]!r}: there is no such DICOM keyword. Spell it as in PatientID or StudyDate.")
        self.dicom, self._dicom_files = dicom, None
        if dicom:
            if len(labels) != INFECTION or labels.get(str(INFECTION)) != "infection":
                raise InputError("DICOM output is coded for lungs and infection, and this bundle has other labels.")
            try:
                from monai_lesionseg.reports.dicom_objects import dicom_files
            except ModuleNotFoundError as error:
                raise InputError(
                    'DICOM output needs highdicom. Install lesionseg with pip install ".[dicom]".'
                ) from error
            self._dicom_files = dicom_files

    def __call__(
        self, name: str, scan: Image, mask: np.ndarray, maps: Mapping[str, np.ndarray], report: Mapping[str, Any]
    ) -> dict[str, bytes]:
        files, report = mask_files(mask, scan.grid), dict(report)
        for title, volume in maps.items():
            encode_picture = encode_label_picture if title == "lobes" else encode_percent_picture
            files |= _image_file(title, volume, scan.grid, encode_picture)
        if self.tags:
            report["tags"] = self.tags_of(scan.source)
        if self._dicom_files and scan.source.format == "dicom":
            files |= self._dicom_files(scan, mask, report, maps.get("lobes"))
        elif self._dicom_files:
            report["warnings"] = [
                *report["warnings"],
                "No DICOM SEG or SR was written, because the input is not a DICOM CT series.",
            ]
        lobes = maps.get("lobes")
        files |= case_page(name, scan, mask, report, self.labels, self.window, lobes, in_cohort=self.in_cohort)
        files["report.json"] = encode_json(report)
        return files

    def tags_of(self, source: Source | None) -> dict[str, str]:
        """The wanted attributes of an input. They are empty unless it is DICOM."""
        if self.tags and source and source.format.startswith("dicom"):
            return tags_of(source.files[0], self.tags)
        return dict.fromkeys(self.tags, "")


def mask_files(mask: np.ndarray, grid: Grid) -> dict[str, bytes]:
    """The files of a mask in the axial view."""
    return _image_file("mask", mask, grid, encode_label_picture)


def _image_file(
    name: str, axial: np.ndarray, grid: Grid, encode_picture: Callable[[np.ndarray], bytes]
) -> dict[str, bytes]:
    voxels = grid.from_axial(axial)
    if grid.unit is None:
        return {f"{name}.png": encode_picture(voxels[..., 0].T)}
    return volume_files(name, voxels, grid)
