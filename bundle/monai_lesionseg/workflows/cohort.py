"""Many inputs, one output folder."""

import contextlib
import hashlib
import json
from collections.abc import Callable, Sequence
from dataclasses import replace
from pathlib import Path

from monai_lesionseg import __version__
from monai_lesionseg.engines.distributed import gather, own_share
from monai_lesionseg.errors import InputError
from monai_lesionseg.io.dicom_headers import Wanted
from monai_lesionseg.io.discovery import discover
from monai_lesionseg.io.files import PathLike, Paths, as_paths
from monai_lesionseg.io.weights import sha256_of
from monai_lesionseg.reports.summary import SUMMARY_FILES, summary_files
from monai_lesionseg.reports.writer import RenderReportd
from monai_lesionseg.workflows.cases import Job, find_jobs
from monai_lesionseg.workflows.configs import MODEL_IDS, running_config
from monai_lesionseg.workflows.output_folder import OutputFolder
from monai_lesionseg.workflows.pipeline import Data, Stages, run_cases
from monai_lesionseg.workflows.results import CaseResult, Results

_PIPELINE_IDS = (
    *MODEL_IDS,
    "preprocessing",
    "inferer",
    "postprocessing",
    "writer",
    "runtime",
    "tile",
    "tta",
    "partners",
    "rescale",
    "tags",
    "dicom",
)


class Cohort:
    """The run of ``inference.json``. Cases that the output folder already holds, unchanged, are not done again.

    Args:
        inputs: files, DICOM series, folders or zip archives of either, or CSV files that list them.
        wanted: which DICOM images among them are cases.
        rescale: the slope and intercept that turn every input's values into HU.
        lung_mask: a mask to use instead of the predicted lung, for a single case.
        lobes: a lobe mask, for a single case.
    """

    def __init__(
        self,
        inputs: Paths | None,
        output_dir: PathLike | None,
        wanted: Wanted,
        writer: RenderReportd,
        rescale: Sequence[float] | None = None,
        lung_mask: PathLike | None = None,
        lobes: PathLike | None = None,
    ) -> None:
        if inputs in (None, "", [], ()) or output_dir is None:
            raise InputError("Give an input and an output folder: --input SCAN --output_dir DIR.")
        self.inputs, self.wanted = as_paths(inputs), wanted
        self.output, self.writer, self.rescale = Path(str(output_dir)), writer, rescale
        self.masks = {key: Path(path) for key, path in (("lung_mask", lung_mask), ("lobes", lobes)) if path}
        self.config = {key: value for key, value in running_config().items() if key in _PIPELINE_IDS}

    def predict(self, stages: Stages, weights: PathLike) -> Results:
        return self._run(self.masks, sha256_of(weights), stages)

    def measure(self, measuring: Callable[[Data], Data], mask: PathLike) -> Results:
        return self._run(self.masks | {"given_mask": Path(mask)}, "", Stages(measuring))

    def _run(self, masks: dict[str, Path], weights: str, stages: Stages) -> Results:
        if self.output.exists() and not self.output.is_dir():
            raise InputError(f"{self.output}: it is a file, not a folder.")
        jobs, skipped = find_jobs(self.inputs, self.wanted, ignore=self._own_folders())
        if masks and sum(job.source is not None for job in jobs) > 1:
            raise InputError(
                f"{next(iter(masks.values()))}: one mask cannot serve {len(jobs)} cases. Give one scan, "
                "or for predict a CSV with the columns case, path, and lung_mask or lobes."
            )
        OutputFolder(self.output, "summary").require_replaceable(*SUMMARY_FILES)

        done: dict[str, CaseResult] = {}
        items: list[Data] = []
        for job in own_share(jobs):
            job = replace(job, masks=job.masks | masks)
            key = self._key(job, weights)
            if job.source is None:
                done[job.name] = self._failed(job, job.problem)
            elif OutputFolder(self.output / job.name).holds(key):
                done[job.name] = self._succeeded(job)
            else:
                items.append(
                    {
                        "image": job.source,
                        "case": job.name,
                        "rescale": self.rescale,
                        "job": job,
                        "key": key,
                        **job.masks,
                    }
                )
        are_pictures = all(item["image"].format.endswith("picture") for item in items)
        for item, outcome in zip(items, run_cases(items, stages, self._write, may_fork=are_pictures), strict=True):
            done[item["case"]] = self._failed(item["job"], outcome) if isinstance(outcome, str) else outcome

        shares, is_writer = gather(done)
        done = {name: result for share in shares for name, result in share.items()}
        results = Results(tuple(done[job.name] for job in jobs), tuple(skipped))
        if is_writer:
            OutputFolder(self.output, "summary").replace(summary_files([case.row() for case in results], skipped))
        return results

    def _own_folders(self) -> list[Path]:
        """The results of an earlier run, which may lie among the inputs but are none."""
        cases = [path for path in self.output.glob("*") if OutputFolder(path).hashes]
        return [path.resolve() for path in (self.output, *cases)]

    def _key(self, job: Job, weights: str) -> str:
        """A hash of everything that a case's results depend on."""
        files = list(job.source.files) if job.source else []
        for path in job.masks.values():
            with contextlib.suppress(InputError):
                files += [file for source in discover(path).sources for file in source.files]
        stamps = [file.stamp() for file in files if file.path.exists()]
        facts = __version__, self.config, weights, job.masks, stamps
        return hashlib.sha256(json.dumps(facts, default=str).encode()).hexdigest()

    def _write(self, data: Data) -> CaseResult:
        OutputFolder(self.output / data["case"]).replace(self.writer(data)["files"], data["key"])
        return self._succeeded(data["job"])

    def _succeeded(self, job: Job) -> CaseResult:
        folder = self.output / job.name
        report = json.loads((folder / "report.json").read_bytes())
        return CaseResult(job.name, job.input, " ".join(report["warnings"]), folder, report)

    def _failed(self, job: Job, message: str) -> CaseResult:
        with contextlib.suppress(OSError):
            OutputFolder(self.output / job.name).clear()
        return CaseResult(job.name, job.input, message)
