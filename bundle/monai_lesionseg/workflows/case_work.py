"""The work on one case of a cohort: what to run for it, what to write, and what to enter in the register."""

import contextlib
import os
from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any

from monai_lesionseg import __version__
from monai_lesionseg.errors import InputError
from monai_lesionseg.fingerprint import fingerprint
from monai_lesionseg.io.case_folder import CORRECTION, PREDICTION
from monai_lesionseg.io.readers import mask_sources, read_mask
from monai_lesionseg.io.register import Entry
from monai_lesionseg.measure.metrics import dice
from monai_lesionseg.measure.sides import INFECTION
from monai_lesionseg.reports.writer import ReportWriter, mask_files
from monai_lesionseg.transforms.tensors import Data
from monai_lesionseg.workflows.cohort_folder import CohortFolder
from monai_lesionseg.workflows.cohort_plan import takes_corrections
from monai_lesionseg.workflows.cohort_results import CaseResult
from monai_lesionseg.workflows.jobs import Job
from monai_lesionseg.workflows.result import Result
from monai_lesionseg.workflows.segmenter import Segmenter

_REPLACED_SCAN = (
    "The scan's file has changed since its mask was given, so the mask may be another scan's. Check it and save it "
    "again, or delete the case's folder to predict it anew."
)


class CaseWork:
    """The three steps of each case: :meth:`item` before the segmenter runs, then :meth:`write` and :meth:`conclude`.

    Args:
        options: the run's ``rescale``, ``tags`` and ``dicom``.
        predicts: the run is one of ``predict``, and not of ``measure``.
    """

    def __init__(
        self, segmenter: Segmenter, folder: CohortFolder, options: Mapping[str, Any], *, predicts: bool
    ) -> None:
        self.segmenter, self.folder, self.options, self.predicts = segmenter, folder, options, predicts
        self.takes_corrections = takes_corrections(segmenter.model)
        self.settings = fingerprint(__version__, segmenter.fingerprint())

    def item(self, job: Job) -> Data:
        """The segmenter's item for a job. ``is_pending`` says whether it has to run."""
        case, entry, masks = self.folder.case(job.name), self.folder.cases[job.name], dict(job.masks)
        given, correction = masks.pop("given_mask", None), case.correction
        stamp = fingerprint(_stamps(given)) if given and not case.is_own_mask(given) else entry.given
        # A list that is run again must not put its old mask over what a person has done to the case since.
        is_new = given is not None and (correction is None or stamp != entry.given)
        mask = given if is_new else correction if self.takes_corrections else None
        if mask is None and case.kept(CORRECTION):
            problem = f"{case.path}: it has a corrected mask, which this model cannot use. Choose another folder."
            job = replace(job, source=None, problem=problem)

        options = {**self.options, "lobes": masks.get("lobes") and os.path.realpath(masks["lobes"])}
        if mask is not None:
            options = options | entry.options | {key: value for key, value in options.items() if value}
            masks = {"lobes": Path(options["lobes"])} if options["lobes"] else {}
        scan_stamps = [file.stamp() for file in job.source.files if file.path.exists()] if job.source else []
        mask_stamps = {key: _stamps(path) for key, path in masks.items()}
        key = fingerprint(self.settings, options, scan_stamps, mask_stamps, mask is None)
        needs_prediction = mask is not None and self.predicts and case.prediction is None
        item = {"image": job.source, "rescale": options["rescale"], **masks, "given_mask": mask}
        item |= {"job": job, "key": key, "options": options, "stamp": stamp, "needs_prediction": needs_prediction}
        is_made_now = mask is None or is_new or case.edited_mask
        item["mask_digest"] = job.digest if is_made_now else entry.mask_digest or job.digest
        item["is_pending"] = job.source is not None and (is_new or needs_prediction or not case.holds(key))
        if item["is_pending"] and mask is not None and mask == correction:
            item["own_mask"] = {mask.name.replace(CORRECTION, "mask"): mask.read_bytes()}
        return item

    def write(self, item: Data) -> None:
        """Finish a case that has been through the network, or that has a given mask, and write its files."""
        result, job = self.segmenter.finish(item), item["job"]
        case, report = self.folder.case(job.name), result.report
        if item["needs_prediction"]:
            predicted = self.segmenter(job.source, rescale=item["rescale"])
            case.keep(PREDICTION, mask_files(predicted.axial_mask, predicted.scan.grid))
        # Another tool's mask for a scan that the folder has never seen corrects nothing.
        if item["given_mask"] and (
            case.prediction or case.edited_mask or job.listed_in or case.report.get("corrected")
        ):
            report = report | {"corrected": True} | _correction_dice(result, case.prediction)
        if item["mask_digest"] != job.digest:
            report = report | {"warnings": [_REPLACED_SCAN, *report["warnings"]]}
        files = self._writer(item)(job.name, result.scan, result.axial_mask, result.maps, report)
        if item["given_mask"]:
            case.replace_with_correction(files, item["key"], item.get("own_mask", {}))
        elif self.takes_corrections:
            case.replace_with_prediction(files, item["key"])
        else:
            case.replace(files, item["key"])

    def conclude(self, item: Data, failure: str) -> tuple[CaseResult, Entry]:
        """A case's result in this run, and its new entry in the register."""
        job = item["job"]
        case, entry, failure = self.folder.case(job.name), self.folder.cases[job.name], failure or job.problem
        if not failure:
            report = case.report
            entry = replace(entry, options=item["options"], given=item["stamp"], failure="", note="")
            entry.mask_digest = item["mask_digest"]
            entry.tags = entry.tags | report.get("tags", {}) if item["given_mask"] else report.get("tags", {})
            return CaseResult(job.name, job.input, " ".join(report["warnings"]), case.path, report), entry

        result = CaseResult(job.name, job.input, failure)
        # A mask that cannot be used, or a disk that is not mounted, says nothing against the earlier result.
        if case.report and not case.edited_mask and (job.is_missing or item["given_mask"] or case.correction):
            return result, replace(entry, failure="", note=failure)
        with contextlib.suppress(OSError):
            case.clear()
        with contextlib.suppress(InputError):
            entry = replace(entry, tags=entry.tags | self._writer(item).tags_of(job.source))
        return result, replace(entry, failure=failure, note="")

    def _writer(self, item: Data) -> ReportWriter:
        model, options = self.segmenter.model, item["options"]
        return ReportWriter(model.labels, model.window, options["tags"], dicom=options["dicom"])


def _correction_dice(corrected: Result, prediction: Path | None) -> dict[str, float | None]:
    """The Dice of a corrected mask's infection and of its lung against the predicted mask, if there is one."""
    if prediction is None:
        return {"correction_dice": None, "correction_lung_dice": None}
    mask, predicted = corrected.axial_mask, read_mask(prediction, corrected.scan)
    return {
        "correction_dice": dice(mask == INFECTION, predicted == INFECTION),
        "correction_lung_dice": dice(mask > 0, predicted > 0),
    }


def _stamps(mask: Path) -> list[object]:
    """Values that change whenever one of a mask's files does."""
    with contextlib.suppress(InputError, OSError):
        return [file.stamp() for source in mask_sources(mask) for file in source.files]
    return [str(mask)]
