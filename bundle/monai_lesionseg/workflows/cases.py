"""From what the user points at to named cases."""

import hashlib
import re
from collections import Counter
from collections.abc import Collection, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path, PurePath

from monai_lesionseg.errors import InputError
from monai_lesionseg.io.dicom_headers import Wanted
from monai_lesionseg.io.discovery import Found, discover
from monai_lesionseg.io.image import Source, stem_of
from monai_lesionseg.io.tables import read_table

MASK_OPTIONS = ("lung_mask", "lobes")

_RESERVED = re.compile(r"(summary\.csv|skipped\.csv|index\.html|(con|prn|aux|nul|com\d|lpt\d)(\..*)?)", re.IGNORECASE)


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
            entries = _listed(given) if given.suffix.lower() == ".csv" else [(given, "", {})]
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
    rows = read_table(table, ["case", "path"])
    if not rows:
        raise InputError(f"{table}: it lists no case.")
    return [
        (
            table.parent / row["path"],
            row["case"],
            {key: table.parent / row[key] for key in MASK_OPTIONS if row.get(key)},
        )
        for row in rows
    ]


def _jobs_under(path: Path, found: Found) -> list[Job]:
    root = path.parent if path.name.upper() == "DICOMDIR" else path
    own_name = stem_of(root.resolve() if root.name in ("", "..") else root)
    if not found.sources:
        return [Job(own_name, str(path), problem=found.why_empty(path))]
    jobs = []
    for source in found.sources:
        below = PurePath(source.name).relative_to(root).parts
        if source.format != "dicom":
            name = stem_of(PurePath(source.name))
        else:  # The folders deep in an export are called SE1 or the like; the top one is the case.
            name = stem_of(PurePath(below[0])) if below and len(found.sources) > 1 else own_name
        jobs.append(Job(name, source.name, source))
    return jobs + [Job(stem_of(PurePath(file)), file, problem=problem) for file, problem in found.unreadable]


def _identity(job: Job) -> tuple[str, str]:
    return job.source.uid if job.source else "", str(Path(job.input).resolve())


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
        clashes = names[job.name.casefold()] > 1 or _RESERVED.fullmatch(job.name)
        unique.append(replace(job, name=f"{job.name}-{tag}") if clashes else job)
    return unique


def _as_folder_name(name: str) -> str:
    """The name with nothing that leads out of the output folder, hides a folder, or is too long for one."""
    safe = re.sub(r"[/\\\x00-\x1f]|^\.", "_", name)
    return safe.encode(errors="replace")[:200].decode(errors="ignore") or "case"
