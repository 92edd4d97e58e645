"""Score a bundle on a labelled data set."""

from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from monai.engines import SupervisedEvaluator

from monai_lesionseg import __version__
from monai_lesionseg.datasets import load_split
from monai_lesionseg.errors import InputError
from monai_lesionseg.io.files import PathLike, Paths, as_paths, encode_json
from monai_lesionseg.io.tables import encode_table
from monai_lesionseg.io.weights import sha256_of
from monai_lesionseg.measure.scores import CaseScore, summarize
from monai_lesionseg.reports.summary import printable
from monai_lesionseg.workflows.configs import Bundle, resolve
from monai_lesionseg.workflows.output_folder import OutputFolder
from monai_lesionseg.workflows.pipeline import Data, run_cases

SCHEMA_VERSION = 1


@dataclass(frozen=True)
class Evaluation:
    """The rows of ``cases.csv``, and the figures of ``summary.json``."""

    cases: list[dict[str, Any]]
    summary: dict[str, float | None]

    def __str__(self) -> str:
        lines = [f"{name:<26}{value:.4g}" for name, value in self.summary.items() if value is not None]
        return "\n".join(lines + [printable(f"failed: {row['message']}") for row in self.cases if row["message"]])

    @property
    def ok(self) -> bool:
        return not self.summary["failed_cases"]


def evaluate(
    dataset: Paths,
    output: PathLike,
    *,
    split: str = "test",
    task: str | None = None,
    network: str | None = None,
    bundle: PathLike | None = None,
    device: str = "auto",
    runtime: str = "auto",
) -> Evaluation:
    """Score a split of a data set, or ``"all"`` of it, as ``lesionseg evaluate`` does."""
    parser = Bundle.choose(task, network, bundle).open(
        "inference.json",
        "evaluate.json",
        dataset_dir=as_paths(dataset),
        split=split,
        output_dir=Path(output),
        device=device,
        runtime=runtime,
    )
    return resolve(parser, "results")


def score_split(
    dataset_dir: Paths | None,
    split: str,
    output_dir: PathLike | None,
    preprocessing: Callable[[Data], Data],
    evaluator: SupervisedEvaluator,
    weights: PathLike,
) -> Evaluation:
    """The run of ``evaluate.json``."""
    if dataset_dir is None or output_dir is None:
        raise InputError("Give a data set and an output folder: --dataset_dir DIR --output_dir DIR.")
    folder = OutputFolder(Path(str(output_dir)), "evaluation")
    folder.require_replaceable("cases.csv", "summary.json")
    items = load_split(dataset_dir, split)
    outcomes: list[CaseScore | str] = list(run_cases(items, preprocessing, evaluator, lambda data: data["score"]))

    scores = [outcome for outcome in outcomes if isinstance(outcome, CaseScore)]
    rows = [
        {"case": item["case"], "patient": item["patient"]}
        | (
            {"status": "failed", "message": outcome}
            if isinstance(outcome, str)
            else {"status": "ok", "message": ""} | outcome.row()
        )
        for item, outcome in zip(items, outcomes, strict=True)
    ]
    summary = summarize(scores) | {"failed_cases": len(outcomes) - len(scores)}
    about = {
        "schema_version": SCHEMA_VERSION,
        "split": split,
        "weights_sha256": sha256_of(weights),
        "version": __version__,
    }
    folder.replace({"cases.csv": encode_table(rows), "summary.json": encode_json(about | summary)})
    return Evaluation(rows, summary)
