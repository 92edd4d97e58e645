"""What one run has to do in a cohort's folder."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

from monai_lesionseg.errors import InputError
from monai_lesionseg.io.region_names import CHEST_NAMES
from monai_lesionseg.workflows.case_names import safe_name
from monai_lesionseg.workflows.cases import Skipped, find_jobs, find_masked_jobs, is_list, read_list
from monai_lesionseg.workflows.cohort_folder import CohortFolder
from monai_lesionseg.workflows.jobs import Job
from monai_lesionseg.workflows.segmenter import Model


@dataclass(frozen=True)
class Plan:
    """The work of a run.

    Attributes:
        jobs: the cases that it was given.
        edited: other cases of the folder, whose figures are out of date because their masks were edited in place.
    """

    folder: CohortFolder
    jobs: list[Job]
    edited: list[Job]
    skipped: Skipped


def takes_corrections(model: Model) -> bool:
    """Whether a model's masks are those of a chest CT, which are the ones that can be measured without it."""
    return "CT" in model.modalities and list(model.labels.values()) == list(CHEST_NAMES.values())


def make_plan(
    folder: CohortFolder, inputs: Sequence[Path], masks: Mapping[str, Path], model: Model, *, from_lists: bool
) -> Plan:
    """Find and name the cases, and enter them in the folder's register.

    Args:
        masks: those that were given as options, which are for a single case.
        from_lists: the inputs are lists of masks to measure.
    """
    wanted = model.load_scan.wanted
    skipped: Skipped = []
    if from_lists:
        jobs = find_masked_jobs(_rows_with_masks(inputs, folder), wanted, folder.cases)
    else:
        jobs, skipped = find_jobs(inputs, wanted, folder.own_paths(), folder.cases)
    if masks and sum(job.source is not None for job in jobs) > 1:
        raise InputError(
            f"{next(iter(masks.values()))}: one mask cannot serve {len(jobs)} cases. Give one scan, or a CSV with "
            "the columns case, path, and mask for measure, or lung_mask or lobes for predict."
        )
    jobs = [replace(job, masks=job.masks | dict(masks)) for job in jobs]

    names = {job.name for job in jobs}
    others = [name for name, entry in folder.cases.items() if entry.path and name not in names]
    rows = [
        Job(name, folder.cases[name].path)
        for name in others
        if takes_corrections(model) and folder.case(name).edited_mask
    ]
    edited = [replace(find_masked_jobs([row], wanted, folder.cases)[0], name=row.name) for row in rows]
    folder.forget_stale(inputs, jobs, skipped)
    folder.claim(jobs)
    return Plan(folder, jobs, edited, skipped)


def _rows_with_masks(tables: Sequence[Path], folder: CohortFolder) -> list[Job]:
    """The rows that name a mask, or whose case's mask was edited in place. Other rows only add their columns."""
    rows = []
    for table in tables:
        if not is_list(table):
            raise InputError(f"{table}: give its mask too, or give a CSV with the columns case, path and mask.")
        for row in read_list(table, ("mask", "lobes")):
            masks = {"given_mask" if key == "mask" else key: path for key, path in row.masks.items()}
            entry = folder.cases.get(name := safe_name(row.name))
            if "given_mask" in masks:
                rows.append(replace(row, masks=masks))
            elif entry and folder.case(name).edited_mask:
                rows.append(replace(row, input=entry.path or row.input, masks=masks))
            elif entry:
                entry.columns |= row.columns
    return rows
