"""The change between two chest CTs of one patient, from their results."""

from collections.abc import Mapping
from dataclasses import asdict, fields
from pathlib import Path
from typing import Any

import numpy as np

from monai_lesionseg import __version__
from monai_lesionseg.errors import InputError
from monai_lesionseg.io.dicom_headers import read_dataset, text_of
from monai_lesionseg.io.files import PathLike, encode_json
from monai_lesionseg.io.nifti import volume_files
from monai_lesionseg.io.output_folder import OutputFolder
from monai_lesionseg.measure.alignment import MIN_VESSEL_CORRELATION, Lungs, align
from monai_lesionseg.measure.change import (
    BREATH_LIMIT,
    Volumes,
    describe_breath,
    difference,
    map_change,
    volumes_by_lobe,
    volumes_of,
)
from monai_lesionseg.measure.chest import Chest
from monai_lesionseg.measure.coverage import cut_ends
from monai_lesionseg.reports.change_page import change_page
from monai_lesionseg.workflows.result import SCHEMA_VERSION, Result


class Change:
    """Aligns two results of a :class:`Segmenter` and compares them. Nothing is written before :meth:`save`.

    Attributes:
        new_ml, persisting_ml, resolved_ml: infection, in the first scan's lung. None if the lungs did not align.
        axial_map: 1 new, 2 persisting and 3 resolved, in the axial view of the first scan; or None.
        report: the content of ``change.json``.

    Example:
        ``Change(segmenter("march.nii.gz"), segmenter("april.nii.gz")).resolved_ml``
    """

    def __init__(self, before: Result, after: Result) -> None:
        for result in (before, after):
            if result.report.get("lung_ml") is None:
                raise InputError(
                    f"{result.scan.source}: change compares the lungs of two CT volumes, and this is none."
                )
        self.before, self.after = before, after
        first, second = (Lungs(one.scan.voxels, one.axial_mask, one.scan.grid.axial_affine) for one in (before, after))
        self.alignment = alignment = align(first, second)

        self.axial_map: np.ndarray | None = None
        volumes: dict[str, Any] = {field.name: None for field in fields(Volumes)}
        lobes = None
        if alignment.deformation and (voxel_ml := before.scan.grid.voxel_ml):
            self.axial_map = map_change(first, second, alignment.deformation)
            volumes = asdict(volumes_of(self.axial_map, voxel_ml))
            if "lobes" in before.maps:
                by_lobe = volumes_by_lobe(self.axial_map, before.maps["lobes"], voxel_ml)
                lobes = {name: asdict(own) for name, own in by_lobe.items()}
        self.new_ml, self.persisting_ml, self.resolved_ml = volumes.values()

        are_whole = not any(cut_ends(scan.hu, scan.mask) for scan in (first, second))
        growth = after.lung_ml / before.lung_ml - 1 if are_whole and before.lung_ml and after.lung_ml else None
        self.warnings = [*_header_doubts(before, after), *self._doubts(growth)]
        figures = _figures(before), _figures(after)
        self.report: dict[str, Any] = {
            "schema_version": SCHEMA_VERSION,
            **volumes,
            "lobes": lobes,
            "alignment": {
                "aligned": self.axial_map is not None,
                "lung_dice": alignment.lung_dice,
                "vessel_correlation": alignment.vessel_correlation,
                "reason": alignment.reason,
            },
            "lung_volume_change": growth,
            "breath": describe_breath(growth),
            "before": figures[0],
            "after": figures[1],
            "difference": difference(*figures),
            "warnings": self.warnings,
            "version": __version__,
        }

    def save(self, folder: PathLike, *, job: str = "", in_cohort: bool = False) -> Path:
        """Write ``change.json``, ``change.html``, the map, and each scan's own results in ``before`` and ``after``.

        Args:
            job: a hash of the inputs, by which a later run knows that it has nothing to do.
            in_cohort: there is an index in the folder above, for the page to link to.
        """
        path, before, after, deformation = Path(folder), self.before, self.after, self.alignment.deformation
        grid = before.scan.grid
        files = {} if self.axial_map is None else volume_files("change", grid.from_axial(self.axial_map), grid)
        files |= change_page(
            path.resolve().name,
            before.scan,
            before.axial_mask,
            after.scan,
            after.axial_mask,
            self.axial_map,
            deformation.pull if deformation else None,
            self.report,
            before.window,
            in_cohort=in_cohort,
        )
        files["change.json"] = encode_json(self.report)
        output = OutputFolder(path, "change")
        output.require_replaceable(*files)
        before.save(path / "before")
        after.save(path / "after")
        output.replace(files, job)
        return path

    def _doubts(self, growth: float | None) -> list[str]:
        alignment, doubts = self.alignment, []
        if alignment.reason:
            doubts.append(f"{alignment.reason} There is no change map, only the plain differences.")
        elif (alignment.vessel_correlation or 0) < MIN_VESSEL_CORRELATION:
            doubts.append("The vessels could not be matched, so the map rests on the outlines of the lungs alone.")
        if growth is not None and abs(growth) >= BREATH_LIMIT:
            doubts.append(describe_breath(growth))
        for key, what in (("weights_sha256", "masks"), ("lobes_source", "lobes")):
            if all(key in one.report for one in (self.before, self.after)) and (
                self.before.report[key] != self.after.report[key]
            ):
                doubts.append(f"The two scans' {what} were not made in the same way, which alone can look like change.")
        for title, result in (("First", self.before), ("Second", self.after)):
            doubts += [f"{title} scan: {warning}" for warning in result.warnings]
        return doubts


def _figures(result: Result) -> Mapping[str, Any]:
    names = {field.name for field in fields(Chest)} - {"histogram", "lobes_source", "no_lobes_reason"}
    return {name: value for name, value in result.report.items() if name in names}


def _header_doubts(before: Result, after: Result) -> list[str]:
    """What two DICOM headers say against the comparison. Their values are never quoted."""
    sources = before.scan.source, after.scan.source
    if any(source.format != "dicom" for source in sources):
        return []
    headers = [read_dataset(source.files[0]) for source in sources]
    ids, dates = ([text_of(header, keyword) for header in headers] for keyword in ("PatientID", "StudyDate"))
    doubts = []
    if all(ids) and ids[0] != ids[1]:
        doubts.append("The two scans have different PatientIDs. Check that they show one patient.")
    if all(dates) and dates[1] < dates[0]:
        doubts.append("The second scan has the earlier StudyDate, so new and resolved infection may be swapped.")
    return doubts
