"""``change``: from the paths of one pair of scans, or a list of pairs, to a folder of results."""

import contextlib
import json
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Self

from tqdm import tqdm

from monai_lesionseg import __version__
from monai_lesionseg.errors import InputError, reading
from monai_lesionseg.fingerprint import fingerprint
from monai_lesionseg.io.case_folder import CaseFolder
from monai_lesionseg.io.discovery import is_present, single_source
from monai_lesionseg.io.files import File, PathLike
from monai_lesionseg.io.image import Source
from monai_lesionseg.io.output_folder import OutputFolder, ledger_of
from monai_lesionseg.io.register import Entry, Register
from monai_lesionseg.io.tables import TABLE_SUFFIXES, listed_path, read_table
from monai_lesionseg.reports.summary import SUMMARY_FILES
from monai_lesionseg.workflows.case_names import safe_name
from monai_lesionseg.workflows.change import Change
from monai_lesionseg.workflows.cohort_folder import CohortFolder, locked
from monai_lesionseg.workflows.cohort_results import CaseResult, Results
from monai_lesionseg.workflows.pipeline import attempt
from monai_lesionseg.workflows.result import Result
from monai_lesionseg.workflows.segmenter import Segmenter

_COLUMNS = ("case", "before", "after")
_NOT_IN_SUMMARY = ("upper", "middle", "lower", "density")
"""What the summary leaves out of each side, lobe and half, since it has every figure three times."""


def change(
    before: PathLike,
    after: PathLike | None = None,
    output: PathLike | None = None,
    *,
    rescale: tuple[float, float] | None = None,
    **options: Any,
) -> Results:
    """Compare two chest CTs of one patient, as ``lesionseg change`` does. A pair that fails is among the results.

    Args:
        before, after: each a scan, or the folder of its case from ``predict`` or ``measure``. Without ``after``,
            ``before`` is a CSV with the columns case, before and after.
        rescale: the slope and intercept that turn the values of the scans into HU.
        options: those of :class:`Segmenter`.

    Raises:
        InputError: if an option, the list or the output folder cannot be used.

    Example:
        ``change("march.nii.gz", "april.nii.gz", "out")[0].report["resolved_ml"]``
    """
    if output is None:
        raise InputError("Give an output folder: change(BEFORE, AFTER, DIR), or change(PAIRS_CSV, output=DIR).")
    folder = Path(output)
    pairs = (
        _read_pairs(Path(before)) if after is None else [_Pair(folder.resolve().name, Path(before), Path(after), {})]
    )
    is_taken = ledger_of(folder, "summary").exists() if after else any(folder.glob("*/report.json"))
    if is_taken or (folder / "report.json").exists():
        raise InputError(f"{folder}: it holds results of another kind. Choose another output folder.")
    segmenter = Segmenter(**options)
    with locked(folder):
        if after is not None:
            return Results((pairs[0].run(segmenter, folder, rescale, in_cohort=False),))
        cohort, results = _CohortOfPairs(folder), []
        for pair in tqdm(pairs, unit="pair", disable=None):
            results.append(result := pair.run(segmenter, folder / pair.name, rescale, in_cohort=True))
            failure = result.message if result.status == "failed" else ""
            cohort.cases[pair.name] = Entry(pair.input, columns=pair.columns, failure=failure)
            cohort.register.save(folder)
        cohort.write_summary()
    return Results(tuple(results))


class _PairFolder(CaseFolder):
    """The folder of one pair. Its report is what the summary takes from ``change.json``."""

    def __init__(self, path: Path) -> None:
        super().__init__(path, "change")

    @property
    def report(self) -> dict[str, Any]:
        return {key: _shortened(value) for key, value in _read_report(self.path).items()} if self.hashes else {}


class _CohortOfPairs(CohortFolder):
    def case(self, name: str) -> CaseFolder:
        return _PairFolder(self.path / name)


@dataclass(frozen=True)
class _Scan:
    """One scan of a pair. One that has a finished result is measured from that result's ``mask``."""

    source: Source
    rescale: tuple[float, float] | None
    mask: Path | None = None
    lobes: Path | None = None
    weights_sha256: str | None = None

    @classmethod
    def at(cls, path: Path, rescale: tuple[float, float] | None) -> Self:
        if ledger_of(path, "summary").exists() and not OutputFolder(path).hashes:
            names = list(Register.of(path).cases)
            if len(names) != 1:
                raise InputError(f"{path}: it holds the results of {len(names)} cases. Give the folder of one case.")
            path /= names[0]
        case = CaseFolder(path)
        if not case.hashes:
            return cls(single_source(path), rescale)
        entry = Register.of(path.resolve().parent).cases.get(path.resolve().name, Entry())
        if not entry.path:
            raise InputError(f"{path}: its scan is not known, which only predict and measure record. Give the scan.")
        if not is_present(Path(entry.path)):
            raise InputError(f"{path}: its scan is no longer at {entry.path}. Give the scan instead.")
        source = single_source(entry.path, series=entry.series)
        if entry.digest not in ("", source.digest()):
            raise InputError(
                f"{path}: its scan {entry.path} has changed since, so its mask may be another scan's. "
                "Give the scan instead."
            )
        mask = case.edited_mask or next((path / name for name in case.hashes if name.startswith("mask.")), path)
        lobes = path / "lobes.nii.gz" if case.report.get("lobes_source") == "given" else None
        weights = None if case.edited_mask else case.report.get("weights_sha256")
        return cls(source, entry.options.get("rescale"), mask, lobes, weights)

    def key(self) -> str:
        files = [*self.source.files, *(File(path) for path in (self.mask, self.lobes) if path)]
        return fingerprint(self.rescale, [file.stamp() for file in files])

    def result(self, segmenter: Segmenter) -> Result:
        result = segmenter(self.source, rescale=self.rescale, mask=self.mask, lobes=self.lobes)
        if self.mask:
            result.report["weights_sha256"] = self.weights_sha256
        return result


@dataclass(frozen=True)
class _Pair:
    name: str
    before: Path
    after: Path
    columns: dict[str, str]

    @property
    def input(self) -> str:
        return f"{self.before} -> {self.after}"

    def run(
        self, segmenter: Segmenter, folder: Path, rescale: tuple[float, float] | None, *, in_cohort: bool
    ) -> CaseResult:
        """Write the pair's results, unless the folder holds them already."""
        output = OutputFolder(folder, "change")

        def write() -> None:
            scans = [_Scan.at(path, rescale) for path in (self.before, self.after)]
            job = fingerprint(__version__, segmenter.fingerprint(), [scan.key() for scan in scans], in_cohort)
            if not output.holds(job):
                Change(*(scan.result(segmenter) for scan in scans)).save(folder, job=job, in_cohort=in_cohort)

        if failure := attempt(write, {"image": self.input}):
            with contextlib.suppress(OSError):  # Earlier results would pass for this pair's.
                output.clear()
            return CaseResult(self.name, self.input, failure.message)
        report = _read_report(folder)
        return CaseResult(self.name, self.input, " ".join(report["warnings"]), folder, report)


def _read_pairs(table: Path) -> list[_Pair]:
    if table.suffix.lower() not in TABLE_SUFFIXES:
        raise InputError(f"{table}: give the second scan too, or give a CSV with the columns case, before and after.")
    pairs: dict[str, _Pair] = {}
    for row in read_table(table, _COLUMNS, ()):
        name, before, after = (row.pop(column) for column in _COLUMNS)
        name = safe_name(name)
        if name.casefold() in (*pairs, *SUMMARY_FILES):
            raise InputError(f"{table}: the case {name!r} cannot have a folder of its own. Give it another name.")
        pairs[name.casefold()] = _Pair(name, listed_path(table, before), listed_path(table, after), row)
    if not pairs:
        raise InputError(f"{table}: it lists no pair.")
    return list(pairs.values())


def _read_report(folder: Path) -> dict[str, Any]:
    with reading(folder / "change.json", "a result"):
        return json.loads((folder / "change.json").read_bytes())


def _shortened(figures: Any, depth: int = 0) -> Any:
    if not isinstance(figures, Mapping):
        return figures
    return {
        key: _shortened(part, depth + 1) for key, part in figures.items() if not depth or key not in _NOT_IN_SUMMARY
    }
