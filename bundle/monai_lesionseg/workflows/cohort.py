"""Many inputs, one output folder: a loop over a segmenter, and a folder that remembers what is done."""

import contextlib
import json
from collections.abc import Callable, Iterable, Sequence
from dataclasses import replace
from functools import partial
from itertools import chain, islice
from operator import call
from pathlib import Path
from typing import Any

from tqdm import tqdm

from monai_lesionseg import __version__
from monai_lesionseg.engines.distributed import gather, own_share
from monai_lesionseg.errors import InputError
from monai_lesionseg.fingerprint import fingerprint
from monai_lesionseg.io.discovery import discover
from monai_lesionseg.io.files import PathLike, Paths, as_paths
from monai_lesionseg.reports.summary import SUMMARY_FILES, summary_files
from monai_lesionseg.reports.writer import ReportWriter
from monai_lesionseg.transforms.tensors import Data
from monai_lesionseg.workflows.cases import Job, find_jobs
from monai_lesionseg.workflows.cohort_results import CaseResult, Results
from monai_lesionseg.workflows.output_folder import OutputFolder
from monai_lesionseg.workflows.pipeline import run_cases
from monai_lesionseg.workflows.segmenter import Model, Segmenter

type Run = Callable[[Sequence[Data]], Iterable[Any]]


def predict(
    inputs: Paths,
    output: PathLike,
    *,
    task: str | None = None,
    network: str | None = None,
    bundle: PathLike | None = None,
    device: str = "auto",
    runtime: str | None = None,
    tile: bool | None = None,
    tta: bool = False,
    ensemble: bool = False,
    **options: Any,
) -> Results:
    """Segment and measure scans, as ``lesionseg predict`` does. A case that fails is among the results.

    The options are those of :class:`Segmenter` and of :func:`run_cohort`.

    Raises:
        InputError: if an option, the bundle or the output folder cannot be used.

    Example:
        ``predict("scan.nii.gz", "out")[0].infection_ratio``
    """
    segmenter = Segmenter(
        task=task, network=network, bundle=bundle, device=device, runtime=runtime, tile=tile, tta=tta, ensemble=ensemble
    )
    return run_cohort(segmenter, inputs, output, **options)


def measure_mask(image: PathLike, mask: PathLike, output: PathLike, **options: Any) -> Results:
    """Write the report of a chest CT from a given mask: 1 left lung, 2 right lung, 3 infection."""
    return run_cohort(Segmenter(device="cpu"), image, output, mask=mask, **options)


def run_cohort(
    segmenter: Segmenter,
    inputs: Paths | None,
    output: PathLike | None,
    *,
    rescale: Sequence[float] | None = None,
    mask: PathLike | None = None,
    lung_mask: PathLike | None = None,
    lobes: PathLike | None = None,
    tags: Sequence[str] = (),
    dicom: bool = False,
    share: Callable[[Run, Sequence[Data]], Iterable[Any]] = call,
) -> Results:
    """Write each case's results and a summary. Cases that the folder already holds, unchanged, are not done again.

    Args:
        inputs: files, DICOM series, folders or zip archives of either, or CSV files that list them.
        rescale: the slope and intercept that turn every input's values into HU.
        mask: a chest mask to measure. Like ``lung_mask`` and ``lobes``, it is for a single case.
        tags: DICOM keywords to copy into the reports.
        dicom: also write a DICOM SEG and SR.
        share: applies a function to the list of cases. The command line divides pictures among processes with it.
    """
    if not inputs or output is None:
        raise InputError("Give an input and an output folder: --input SCAN --output_dir DIR.")
    (folder,), model = as_paths(output), segmenter.model
    if folder.exists() and not folder.is_dir():
        raise InputError(f"{folder}: it is a file, not a folder.")
    writer = ReportWriter(model.labels, model.window, tags, dicom=dicom)
    masks = {
        key: Path(path) for key, path in {"given_mask": mask, "lung_mask": lung_mask, "lobes": lobes}.items() if path
    }
    jobs, skipped = find_jobs(as_paths(inputs), model.load_scan.wanted, ignore=_own_folders(folder))
    if masks and sum(job.source is not None for job in jobs) > 1:
        raise InputError(
            f"{next(iter(masks.values()))}: one mask cannot serve {len(jobs)} cases. Give one scan, "
            "or for predict a CSV with the columns case, path, and lung_mask or lobes."
        )
    OutputFolder(folder, "summary").require_replaceable(*SUMMARY_FILES)

    def write(case: Data) -> None:
        result, name = segmenter.finish(case), case["job"].name
        files = writer(name, result.scan, result.axial_mask, result.maps, result.report)
        OutputFolder(folder / name).replace(files, case["key"])

    settings = fingerprint(__version__, segmenter.fingerprint(), writer, rescale)
    own = [replace(job, masks=job.masks | masks) for job in own_share(jobs)]
    items: list[Data] = [
        {"image": job.source, "job": job, "key": _key(job, settings), "rescale": rescale, **job.masks} for job in own
    ]
    pending = [
        item for item in items if item["image"] and not OutputFolder(folder / item["job"].name).holds(item["key"])
    ]
    outcomes = share(partial(run_cases, segmenter=segmenter, finish=write), pending)
    first = list(islice(outcomes := iter(outcomes), 1))  # Any processes start before the progress bar's thread does.
    shown = tqdm(chain(first, outcomes), total=len(pending), unit="case", disable=None if len(pending) > 1 else True)
    failures = {item["job"].name: outcome.message for item, outcome in zip(pending, shown, strict=True) if outcome}

    shares, is_writer = gather([_result_of(job, folder, failures.get(job.name, job.problem)) for job in own])
    done = {result.case: result for results in shares for result in results}
    results = Results(tuple(done[job.name] for job in jobs), tuple(skipped))
    if is_writer:
        rows, paths = [case.row() for case in results], {job.name: str(Path(job.input).absolute()) for job in jobs}
        OutputFolder(folder, "summary").replace(summary_files(rows, skipped, folder, paths))
    return results


def items_in(inputs: Paths | None, model: Model) -> list[Data]:
    """The cases under the inputs, as the items of a MONAI data set."""
    jobs, _ = find_jobs(as_paths(inputs or []), model.load_scan.wanted)
    return [{"case": job.name, "image": job.source or job.input, **job.masks} for job in jobs]


def _own_folders(output: Path) -> list[Path]:
    """The results of an earlier run, which may lie among the inputs but are none."""
    return [path.resolve() for path in (output, *(path for path in output.glob("*") if OutputFolder(path).hashes))]


def _key(job: Job, settings: str) -> str:
    """A hash of everything that a case's results depend on."""
    files = list(job.source.files) if job.source else []
    for path in job.masks.values():
        with contextlib.suppress(InputError):
            files += [file for source in discover(path).sources for file in source.files]
    return fingerprint(settings, job.masks, [file.stamp() for file in files if file.path.exists()])


def _result_of(job: Job, output: Path, failure: str) -> CaseResult:
    folder = output / job.name
    if failure:
        with contextlib.suppress(OSError):
            OutputFolder(folder).clear()
        return CaseResult(job.name, job.input, failure)
    report = json.loads((folder / "report.json").read_bytes())
    return CaseResult(job.name, job.input, " ".join(report["warnings"]), folder, report)
