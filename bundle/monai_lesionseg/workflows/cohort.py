"""Many inputs, one output folder: a loop over a segmenter, and a folder that remembers what is done."""

import contextlib
from collections.abc import Callable, Iterable, Sequence
from functools import partial
from itertools import chain, islice
from operator import call
from pathlib import Path
from typing import Any

from tqdm import tqdm

from monai_lesionseg.engines.distributed import gather, on_first_process, own_share
from monai_lesionseg.errors import InputError
from monai_lesionseg.io.files import PathLike, Paths, as_paths
from monai_lesionseg.reports.writer import ReportWriter
from monai_lesionseg.transforms.tensors import Data
from monai_lesionseg.workflows.case_work import CaseWork
from monai_lesionseg.workflows.cases import find_jobs
from monai_lesionseg.workflows.cohort_folder import CohortFolder, locked
from monai_lesionseg.workflows.cohort_plan import Plan, make_plan
from monai_lesionseg.workflows.cohort_results import Results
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
    insist: bool = False,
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
        task=task,
        network=network,
        bundle=bundle,
        device=device,
        runtime=runtime,
        tile=tile,
        tta=tta,
        ensemble=ensemble,
        insist=insist,
    )
    return run_cohort(segmenter, inputs, output, **options)


def measure_mask(image: PathLike, mask: PathLike | None, output: PathLike, **options: Any) -> Results:
    """Write the report of a chest CT from a given mask: 1 left lung, 2 right lung, 3 infection.

    Args:
        image: a scan. Or, with None for ``mask``, a CSV with the columns case, path and mask.
    """
    return run_cohort(Segmenter(device="cpu"), image, output, mask=mask, measure=True, **options)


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
    measure: bool = False,
    share: Callable[[Run, Sequence[Data]], Iterable[Any]] = call,
) -> Results:
    """Write each case's results, and a summary of all that the folder holds. The results returned are this call's.

    A case that the folder already holds, unchanged, is not done again. One whose mask was corrected keeps that mask.

    Args:
        inputs: files, DICOM series, folders or zip archives of either, or CSV files that list them.
        rescale: the slope and intercept that turn every input's values into HU.
        mask: a chest mask to measure. Like ``lung_mask`` and ``lobes``, it is for a single case.
        tags: DICOM keywords to copy into the reports.
        dicom: also write a DICOM SEG and SR.
        measure: predict nothing. Without ``mask``, the inputs are lists with a column of masks.
        share: applies a function to the list of cases. The command line divides pictures among processes with it.
    """
    if not inputs or output is None:
        raise InputError("Give an input and an output folder: --input SCAN --output_dir DIR.")
    (path,), model = as_paths(output), segmenter.model
    writer = ReportWriter(model.labels, model.window, tags, dicom=dicom)
    options = {"rescale": rescale and list(rescale), "tags": writer.tags, "dicom": dicom}
    given = {"given_mask": mask, "lung_mask": lung_mask, "lobes": lobes}
    masks = {key: Path(own) for key, own in given.items() if own}

    with contextlib.ExitStack() as stack:

        def start() -> Plan:
            stack.enter_context(locked(path))
            return make_plan(CohortFolder(path), as_paths(inputs), masks, model, from_lists=measure and not mask)

        plan = on_first_process(start)
        work = CaseWork(segmenter, plan.folder, options, predicts=not (measure or mask))
        items = [work.item(job) for job in own_share([*plan.jobs, *plan.edited])]
        pending = [item for item in items if item["is_pending"]]
        outcomes = share(partial(run_cases, segmenter=segmenter, finish=work.write), pending)
        first = list(islice(outcomes := iter(outcomes), 1))  # Any processes start before the progress bar's thread.
        shown = tqdm(
            chain(first, outcomes), total=len(pending), unit="case", disable=None if len(pending) > 1 else True
        )
        failures = {item["job"].name: outcome.message for item, outcome in zip(pending, shown, strict=True) if outcome}

        shares = gather([work.conclude(item, failures.get(item["job"].name, "")) for item in items])
        results = {result.case: result for concluded in shares for result, _ in concluded}
        plan.folder.cases.update({result.case: entry for concluded in shares for result, entry in concluded})
        on_first_process(plan.folder.write_summary)
    return Results(tuple(results[job.name] for job in plan.jobs), tuple(plan.skipped))


def items_in(inputs: Paths | None, model: Model) -> list[Data]:
    """The cases under the inputs, as the items of a MONAI data set."""
    jobs, _ = find_jobs(as_paths(inputs or []), model.load_scan.wanted)
    return [{"case": job.name, "image": job.source or job.input, **job.masks} for job in jobs]
