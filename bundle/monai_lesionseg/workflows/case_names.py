"""The names of cases: safe as folders on any system, the same from run to run, and never another input's."""

import hashlib
import re
import unicodedata
from collections import Counter, defaultdict
from collections.abc import Mapping, Sequence
from pathlib import Path

from monai_lesionseg.io.discovery import is_present
from monai_lesionseg.io.register import Entry
from monai_lesionseg.reports.summary import SUMMARY_FILES
from monai_lesionseg.workflows.jobs import Job

_WINDOWS_DEVICE = re.compile(r"(con|prn|aux|nul|com[\d¹²³]|lpt[\d¹²³]|conin\$|conout\$) *(\..*)?", re.IGNORECASE)


def unique_names(jobs: Sequence[Job], held: Mapping[str, Entry]) -> list[str]:
    """A name for each job: the one that its input has in the folder, or else a free one.

    Names are compared without case, as Windows and macOS compare folders.

    Args:
        held: the cases that the output folder has already.
    """
    names = _held_names(jobs, held)
    in_call = Counter((name or safe_name(job.name)).casefold() for job, name in zip(jobs, names, strict=True))
    others = {name.casefold(): (name, entry) for name, entry in held.items()}
    taken = {*others, *in_call}
    for index, job in enumerate(jobs):
        if names[index]:
            continue
        name = safe_name(job.name)
        held_name, holder = others.get(name.casefold(), (name, None))
        is_free = in_call[name.casefold()] == 1 and (holder is None or _may_take_name(holder, job))
        if is_free and name.lower() not in SUMMARY_FILES and not _WINDOWS_DEVICE.fullmatch(name):
            names[index] = held_name
        else:
            hashed = _hashed_names(job)
            names[index] = next((other for other in hashed if other.casefold() not in taken), hashed[-1])
            taken.add(names[index].casefold())
    return names


def safe_name(name: str) -> str:
    """The name with nothing that leads out of the output folder, hides a folder, or that Windows forbids."""
    short = unicodedata.normalize("NFC", name).encode(errors="replace")[:200].decode(errors="ignore")
    return re.sub(r'[/\\<>:"|?*\x00-\x1f]|^\.|[. ]$', "_", short) or "case"


def _held_names(jobs: Sequence[Job], held: Mapping[str, Entry]) -> list[str]:
    """For each job, the name of the case that its input already is, or an empty one."""
    by_path, by_digest = defaultdict(list), defaultdict(list)
    for name, entry in held.items():
        by_path[entry.path].append(name)
        by_digest[entry.digest].append(name)
    names, used = [], set()
    for job in jobs:
        own_names = [name.casefold() for name in (safe_name(job.name), *_hashed_names(job))]
        moved = [name for name in by_digest[job.digest] if job.digest and not is_present(Path(held[name].path))]
        # A name with this input's hash is its own, even in a folder that does not say where the case came from.
        candidates = [*by_path[job.path], *moved, *(name for name in _hashed_names(job) if name in by_path[""])]
        fitting = [
            name
            for name in sorted(candidates, key=lambda name: name.casefold() not in own_names)
            if name not in used and _is_same_case(held[name], job, is_own_name=name.casefold() in own_names)
        ]
        names.append(fitting[0] if fitting else "")
        used.add(names[-1])
    return names


def _is_same_case(entry: Entry, job: Job, *, is_own_name: bool) -> bool:
    """Whether a case that has the job's path is the job's case. One folder can hold several series."""
    if job.series and entry.series and job.series != entry.series:
        return False
    return is_own_name or (not job.listed_in and job.series == entry.series)


def _may_take_name(holder: Entry, job: Job) -> bool:
    """Whether a job may take the name of another input's case. It may only if that can replace no result."""
    if job.is_missing:
        return True
    has_nothing = bool(holder.failure) and not holder.given
    return has_nothing and (bool(job.listed_in) or not is_present(Path(holder.path)))


def _hashed_names(job: Job) -> list[str]:
    """Names for a job whose own is taken: with a hash of its series, which survives a move, or else of its path."""
    name = safe_name(job.name)
    # Windows takes con.1 for the device too, so there the hash goes before the dot.
    stem, dot, rest = name.partition(".") if _WINDOWS_DEVICE.fullmatch(name) else (name, "", "")
    keys = [job.series] * bool(job.series) + [job.series + job.path + name]
    return [f"{stem}-{hashlib.sha256(key.encode(errors='replace')).hexdigest()[:8]}{dot}{rest}" for key in keys]
