"""From what the user points at to named cases."""

import os
from collections import Counter
from collections.abc import Collection, Mapping, Sequence
from dataclasses import replace
from pathlib import Path, PurePath

from monai_lesionseg.errors import InputError
from monai_lesionseg.io.channels import join_channels
from monai_lesionseg.io.dicom_headers import Wanted
from monai_lesionseg.io.discovery import Found, discover, is_present
from monai_lesionseg.io.image import stem_of
from monai_lesionseg.io.register import Entry
from monai_lesionseg.io.tables import TABLE_SUFFIXES, listed_path, read_table
from monai_lesionseg.workflows.case_names import safe_name, unique_names
from monai_lesionseg.workflows.jobs import Job

MASK_OPTIONS = ("lung_mask", "lobes")

_WORKBOOKS = (".xlsx", ".xls", ".ods")

type Skipped = list[tuple[str, str]]


def find_jobs(
    inputs: Sequence[Path], wanted: Wanted, ignore: Collection[Path] = (), held: Mapping[str, Entry] | None = None
) -> tuple[list[Job], Skipped]:
    """The cases under the inputs, each once and with a name of its own, and what was skipped with the reason.

    Args:
        ignore: resolved folders not to enter.
        held: the cases that the output folder has already.
    """
    jobs: list[Job] = []
    skipped: Skipped = []
    for given in inputs:
        try:
            rows = read_list(given) if is_list(given) else [Job("", str(given))]
        except InputError as error:
            jobs.append(Job(given.stem, str(given), problem=str(error)))
            continue
        for row in rows:
            found = _discovered(Path(row.input), wanted, ignore)
            skipped += found.skipped
            jobs += _jobs_of(row, found)
    return _named(jobs, held or {}), skipped


def find_masked_jobs(rows: Sequence[Job], wanted: Wanted, held: Mapping[str, Entry]) -> list[Job]:
    """The case of each row of a list with masks. A row names one image, which a held case's series may single out."""
    jobs = []
    for row in rows:
        entry = held.get(safe_name(row.name), Entry())
        # A path that was copied from the summary is relative to where that ran, and not to the list.
        is_copied = entry.input and Path(row.input).match(entry.input) and not is_present(Path(row.input))
        own = replace(row, input=entry.path) if is_copied else row
        found = _discovered(Path(own.input), wanted)
        sources = [source for source in found.sources if source.uid == entry.series != ""] or found.sources
        if len(sources) > 1:
            jobs.append(replace(own, problem=f"{own.input}: it holds {len(sources)} images for one mask. Name one."))
        else:
            jobs.append(_jobs_of(own, replace(found, sources=sources))[0])
    return _named(jobs, held)


def is_list(path: Path) -> bool:
    return path.suffix.lower() in (*TABLE_SUFFIXES, *_WORKBOOKS) and not path.is_dir()


def read_list(table: Path, mask_columns: Sequence[str] = MASK_OPTIONS) -> list[Job]:
    """The rows of a list of cases, as jobs that have no source yet."""
    if table.suffix.lower() in _WORKBOOKS:
        raise InputError(f'{table}: it is a workbook. Save its list of cases as "CSV UTF-8".')
    rows = read_table(table, ["case", "path"], mask_columns)
    if not rows:
        raise InputError(f"{table}: it lists no case.")
    if "mask" in mask_columns and "mask" not in rows[0]:
        raise InputError(f"{table}: it has no column mask. A list to measure has the columns case, path and mask.")
    listed_in = os.path.realpath(table)
    return [
        Job(
            row["case"],
            str(listed_path(table, row["path"])),
            masks={key: listed_path(table, row[key]) for key in mask_columns if row.get(key)},
            listed_in=listed_in,
            columns={key: cell for key, cell in row.items() if key not in ("", "case", "path", *mask_columns)},
        )
        for row in rows
    ]


def _discovered(path: Path, wanted: Wanted, ignore: Collection[Path] = ()) -> Found:
    try:
        found = discover(path, wanted, ignore)
        return replace(found, sources=join_channels(found.sources, wanted.channels))
    except InputError as error:
        return Found(unreadable=[(str(path), str(error))])


def _jobs_of(row: Job, found: Found) -> list[Job]:
    """A job for each image under a row's path, and for each file there that cannot be read."""
    path = Path(row.input)
    root = path.parent if path.name.upper() == "DICOMDIR" else path
    own_name = stem_of(root.resolve() if root.name in ("", "..") else root)
    if not found.sources:
        return [replace(row, name=row.name or own_name, problem=found.why_empty(path))]
    file_names = Counter(stem_of(PurePath(source.name)) for source in found.sources)
    jobs = []
    for source in found.sources:
        name = stem_of(PurePath(source.name))
        name = name.rpartition("_")[0] if source.channels else name
        if source.format == "dicom":
            # The folders deep in an export are called SE1 or the like, and its files IM1. The top one is the case.
            below = PurePath(source.name).relative_to(root).parts
            if not below or len(found.sources) == 1:
                name = own_name
            elif len(source.files) > 1 or file_names[name] > 1:
                name = stem_of(PurePath(below[0]))
        jobs.append(replace(row, name=row.name or name, input=source.name, source=source))
    return jobs + [
        replace(row, name=row.name or stem_of(PurePath(file)), input=file, problem=problem)
        for file, problem in found.unreadable
    ]


def _named(jobs: Sequence[Job], held: Mapping[str, Entry]) -> list[Job]:
    """Each job once, under its final name. If that is not the one that its list gave, a column keeps the list's."""
    once: dict[object, Job] = {}
    for job in jobs:
        once.setdefault((job.listed_in and job.name, job.series, job.path), job)
    return [
        replace(
            job,
            name=name,
            columns=job.columns | ({"listed_case": job.name} if job.listed_in and name != job.name else {}),
        )
        for job, name in zip(once.values(), unique_names(list(once.values()), held), strict=True)
    ]
