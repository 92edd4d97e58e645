"""The output folder of a cohort, which outlives any one run and sums up every case that it holds."""

import contextlib
import os
from collections.abc import Collection, Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

from filelock import FileLock, Timeout

from monai_lesionseg.errors import InputError
from monai_lesionseg.io.case_folder import CaseFolder
from monai_lesionseg.io.discovery import is_present
from monai_lesionseg.io.output_folder import OutputFolder
from monai_lesionseg.io.register import Entry, Register
from monai_lesionseg.reports.summary import SUMMARY_FILES, summary_files
from monai_lesionseg.workflows.cases import Skipped
from monai_lesionseg.workflows.cohort_results import CaseResult
from monai_lesionseg.workflows.jobs import Job

# Names that a row has, or may come to have, so that a list's own column must not take them.
_ROW_KEYS = ("case", "input", "status", "message", "warnings", "tags", "labels", "lobes", "corrected", "difference")


@contextlib.contextmanager
def locked(folder: Path) -> Iterator[None]:
    """Keep other runs out of a folder. The system lifts the lock when the process ends, however it ends."""
    if folder.exists() and not folder.is_dir():
        raise InputError(f"{folder}: it is a file, not a folder.")
    folder.mkdir(parents=True, exist_ok=True)
    try:
        lock = FileLock(folder / ".lesionseg.lock").acquire(blocking=False)
    except Timeout:
        raise InputError(
            f"{folder}: another run is writing to it. Wait for that one, or choose another folder."
        ) from None
    with lock:
        yield


class CohortFolder:
    """A folder of cases with its register. Open it under :func:`locked`."""

    def __init__(self, path: Path) -> None:
        OutputFolder(path, "summary").require_replaceable(*SUMMARY_FILES)
        self.path, self.register = path, Register.of(path)

    @property
    def cases(self) -> dict[str, Entry]:
        return self.register.cases

    def case(self, name: str) -> CaseFolder:
        return CaseFolder(self.path / name)

    def own_paths(self) -> set[Path]:
        """The results of earlier runs, which may lie among the inputs but are none."""
        return {self.path.resolve() / name for name in ("", *SUMMARY_FILES, *self.cases)}

    def claim(self, jobs: Sequence[Job]) -> None:
        """Enter the jobs before their work starts, so that a run that is killed leaves no case without its input."""
        for job in jobs:
            entry = self.cases.setdefault(job.name, Entry())
            if job.is_missing and self.case(job.name).report:
                continue
            if entry.failure and (entry.path, entry.digest) != (job.path, job.digest):
                entry.tags = {}
            entry.input, entry.path, entry.listed_in = job.input, job.path, job.listed_in or entry.listed_in
            entry.series, entry.digest = job.series or entry.series, job.digest or entry.digest
            entry.columns |= job.columns
        self.register.save(self.path)

    def forget_stale(self, inputs: Sequence[Path], jobs: Sequence[Job], skipped: Skipped) -> None:
        """Drop the failures and skipped paths that are gone, or that a new look at the same inputs did not find."""
        roots, names = {os.path.realpath(path) for path in inputs}, {job.name for job in jobs}

        def was_looked_at(path: str) -> bool:
            real = Path(os.path.realpath(path))
            return not roots.isdisjoint(map(str, (real, *real.parents)))

        for name, entry in list(self.cases.items()):
            is_gone = entry.listed_in in roots if entry.listed_in else not is_present(Path(entry.path))
            is_stale = is_gone or (not entry.listed_in and was_looked_at(entry.path))
            if entry.failure and is_stale and name not in names and not self.case(name).report:
                del self.cases[name]
        kept = [(path, reason) for path, reason in self.register.skipped if not was_looked_at(path)]
        self.register.skipped = list(dict.fromkeys([*kept, *skipped]))

    def write_summary(self) -> None:
        results = {name: result for name in self.cases if (result := self._result(name))}
        rows = [result.row() for result in results.values()]
        taken = {*_ROW_KEYS, *(name for row in rows for name in _column_names(row))}
        for name, row in zip(results, rows, strict=True):
            entry = self.cases[name]
            if tags := entry.tags | row.pop("tags", {}):
                row["tags"] = tags
            row |= {_free(key, taken, tags): cell for key, cell in entry.columns.items()}
        self.register.save(self.path)
        paths = {name: entry.path for name, entry in self.cases.items()}
        OutputFolder(self.path, "summary").replace(summary_files(rows, self.register.skipped, self.path, paths))

    def _result(self, name: str) -> CaseResult | None:
        """What the folder holds of a case, which is nothing yet if its run was interrupted."""
        entry = self.cases[name]
        if entry.failure:
            return CaseResult(name, entry.input, entry.failure)
        if not (report := self.case(name).report):
            return None
        notes = [f"These figures are from an earlier run. The last one failed: {entry.note}"] * bool(entry.note)
        warnings = [*notes, *report["warnings"]]
        return CaseResult(name, entry.input, " ".join(warnings), self.path / name, report | {"warnings": warnings})


def _column_names(figures: Mapping[str, Any], above: tuple[str, ...] = ()) -> Iterator[str]:
    """Every name under which a part of a row can appear in the summary."""
    for name, value in figures.items():
        path = (*above, name)
        yield from ("_".join(path[start:]) for start in range(1 + (path[0] == "labels" and len(path) > 1)))
        if isinstance(value, Mapping):
            yield from _column_names(value, path)


def _free(column: str, *taken: Collection[str]) -> str:
    return f"listed_{column}" if any(column in names for names in taken) else column
