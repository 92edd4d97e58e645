"""From what the user points at to named cases."""

import hashlib
import os
import re
import unicodedata
from collections import Counter
from collections.abc import Collection, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path, PurePath

from monai_lesionseg.errors import InputError
from monai_lesionseg.io.dicom_headers import Wanted
from monai_lesionseg.io.discovery import Found, discover
from monai_lesionseg.io.image import Source, stem_of
from monai_lesionseg.io.tables import TABLE_SUFFIXES, listed_path, read_table

MASK_OPTIONS = ("lung_mask", "lobes")

_OWN_FILES = ("summary.csv", "skipped.csv", "index.html")
_DEVICE = re.compile(r"(con|prn|aux|nul|com[\d¹²³]|lpt[\d¹²³]|conin\$|conout\$) *(\..*)?", re.IGNORECASE)
_WORKBOOKS = (".xlsx", ".xls", ".ods")


@dataclass(frozen=True)
class Job:
    """One case to process: a ``source``, or the ``problem`` that left it without one.

    Attributes:
        masks: further files, by the name of their option.
    """

    name: str
    input: str
    source: Source | None = None
    problem: str = ""
    masks: dict[str, Path] = field(default_factory=dict)


def find_jobs(
    inputs: Sequence[Path], wanted: Wanted, ignore: Collection[Path] = ()
) -> tuple[list[Job], list[tuple[str, str]]]:
    """The cases under the inputs, each once and with a name of its own, and what was skipped with the reason."""
    jobs: dict[object, Job] = {}
    skipped = []
    for given in inputs:
        try:
            entries = _listed(given) if given.suffix.lower() in (*TABLE_SUFFIXES, *_WORKBOOKS) else [(given, "", {})]
        except InputError as error:
            jobs[given] = Job(given.stem, str(given), problem=str(error))
            continue
        for path, name, masks in entries:
            try:
                found = discover(path, wanted, ignore)
            except InputError as error:
                found = Found(unreadable=[(str(path), str(error))])
            skipped += found.skipped
            for job in _jobs_under(path, found):
                jobs.setdefault((name, _identity(job)), replace(job, name=name or job.name, masks=masks))
    return _with_unique_names(list(jobs.values())), skipped


def _listed(table: Path) -> list[tuple[Path, str, dict[str, Path]]]:
    if table.suffix.lower() in _WORKBOOKS:
        raise InputError(f'{table}: it is a workbook. Save its list of cases as "CSV UTF-8".')
    rows = read_table(table, ["case", "path"])
    if not rows:
        raise InputError(f"{table}: it lists no case.")
    return [
        (
            listed_path(table, row["path"]),
            row["case"],
            {key: listed_path(table, row[key]) for key in MASK_OPTIONS if row.get(key)},
        )
        for row in rows
    ]


def _jobs_under(path: Path, found: Found) -> list[Job]:
    root = path.parent if path.name.upper() == "DICOMDIR" else path
    own_name = stem_of(root.resolve() if root.name in ("", "..") else root)
    if not found.sources:
        return [Job(own_name, str(path), problem=found.why_empty(path))]
    file_names = Counter(stem_of(PurePath(source.name)) for source in found.sources)
    jobs = []
    for source in found.sources:
        name = stem_of(PurePath(source.name))
        if source.format == "dicom":
            # The folders deep in an export are called SE1 or the like, and its files IM1. The top one is the case.
            below = PurePath(source.name).relative_to(root).parts
            if not below or len(found.sources) == 1:
                name = own_name
            elif len(source.files) > 1 or file_names[name] > 1:
                name = stem_of(PurePath(below[0]))
        jobs.append(Job(name, source.name, source))
    return jobs + [Job(stem_of(PurePath(file)), file, problem=problem) for file, problem in found.unreadable]


def _identity(job: Job) -> tuple[str, str]:
    return job.source.uid if job.source else "", os.path.realpath(job.input)


def _with_unique_names(jobs: list[Job]) -> list[Job]:
    """Names are compared without case, as Windows and macOS compare folders."""
    jobs = [replace(job, name=_as_folder_name(job.name)) for job in jobs]
    names = Counter(job.name.casefold() for job in jobs)
    series = Counter((job.name.casefold(), _identity(job)[0]) for job in jobs)
    unique = []
    for job in jobs:
        uid, path = _identity(job)
        key = uid if uid and series[job.name.casefold(), uid] == 1 else uid + path + job.name
        tag = hashlib.sha256(key.encode(errors="replace")).hexdigest()[:8]
        clashes = names[job.name.casefold()] > 1 or job.name.lower() in _OWN_FILES or _DEVICE.fullmatch(job.name)
        # Windows takes con.1 for the device too, so there the tag goes before the dot.
        stem, dot, rest = job.name.partition(".") if _DEVICE.fullmatch(job.name) else (job.name, "", "")
        unique.append(replace(job, name=f"{stem}-{tag}{dot}{rest}") if clashes else job)
    return unique


def _as_folder_name(name: str) -> str:
    """The name with nothing that leads out of the output folder, hides a folder, or that Windows forbids."""
    short = unicodedata.normalize("NFC", name).encode(errors="replace")[:200].decode(errors="ignore")
    return re.sub(r'[/\\<>:"|?*\x00-\x1f]|^\.|[. ]$', "_", short) or "case"
