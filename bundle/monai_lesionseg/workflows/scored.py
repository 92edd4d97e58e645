"""The outcome of an evaluation, and its files."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any, Self

from monai_lesionseg import __version__
from monai_lesionseg.io.files import encode_json
from monai_lesionseg.io.output_folder import OutputFolder
from monai_lesionseg.io.tables import encode_table
from monai_lesionseg.measure.scores import CaseScore, intervals, summarize
from monai_lesionseg.reports.gallery import Gallery
from monai_lesionseg.reports.summary import printable
from monai_lesionseg.transforms.tensors import Data

SCHEMA_VERSION = 1


@dataclass(frozen=True)
class Evaluation:
    """Items of a datalist, each with its score or else why it failed."""

    items: Sequence[Data]
    outcomes: Sequence[CaseScore | str]
    gallery: Gallery

    @classmethod
    def of(
        cls, items: Sequence[Data], failures: Mapping[int, str], scores: Iterable[CaseScore], gallery: Gallery
    ) -> Self:
        """From the failures by their items' indices, and the other items' scores in order."""
        remaining = iter(scores)
        return cls(items, [failures.get(index) or next(remaining) for index in range(len(items))], gallery)

    def __str__(self) -> str:
        lines = [
            f"{name:<30}{value:<10.4g}"
            + ("({:.4g} to {:.4g})".format(*span) if (span := self.intervals.get(name)) else "")
            for name, value in self.summary.items()
            if value is not None
        ]
        if self.intervals:
            patients = len({item["patient"] for item in self.items})
            caveat = " So few make them too narrow." if patients < 10 else ""
            lines.append(f"In brackets: 95% bootstrap intervals over {patients} patients.{caveat}")
        return "\n".join(line.rstrip() for line in lines + self.failures)

    @property
    def ok(self) -> bool:
        return not self.summary["failed_cases"]

    @property
    def scores(self) -> list[CaseScore]:
        return [outcome for outcome in self.outcomes if isinstance(outcome, CaseScore)]

    @property
    def failures(self) -> list[str]:
        return [printable(f"failed: {outcome}") for outcome in self.outcomes if isinstance(outcome, str)]

    @property
    def cases(self) -> list[dict[str, Any]]:
        """The rows of ``cases.csv``."""
        return [
            {key: item[key] for key in ("case", "patient", "fold") if key in item}
            | (
                {"status": "failed", "message": outcome}
                if isinstance(outcome, str)
                else {"status": "ok", "message": ""} | outcome.row()
            )
            for item, outcome in zip(self.items, self.outcomes, strict=True)
        ]

    @cached_property
    def summary(self) -> dict[str, float | None]:
        return summarize(self.scores) | {"failed_cases": len(self.outcomes) - len(self.scores)}

    @cached_property
    def intervals(self) -> dict[str, tuple[float, float]]:
        """The 95% bootstrap interval of each figure, over patients."""
        return intervals(self.scores, [row["patient"] for row in self.cases if row["status"] == "ok"])


class EvaluationFolder(OutputFolder):
    """The output of ``evaluate``. Making one refuses a folder with other people's files, before any work is done."""

    def __init__(self, path: Path) -> None:
        super().__init__(path, "evaluation")
        self.require_replaceable("cases.csv", "metrics.csv", "summary.json", "ratios.png", "worst.png")

    def write(self, evaluation: Evaluation, about: Mapping[str, Any]) -> None:
        """Write tables and figures. ``about`` says what was scored."""
        from monai_lesionseg.reports.evaluation_plots import gallery_plot, ratio_plot

        summary, spans = evaluation.summary, evaluation.intervals
        metrics = [
            {"metric": name, "value": value, **dict(zip(("low", "high"), spans.get(name, (None, None)), strict=True))}
            for name, value in summary.items()
        ]
        files = {"cases.csv": encode_table(evaluation.cases), "metrics.csv": encode_table(metrics)}
        if summary.get("ratio_error_points") is not None:
            files["ratios.png"] = ratio_plot(evaluation.scores, summary)
        if evaluation.gallery.panels:
            files["worst.png"] = gallery_plot(evaluation.gallery.panels)
        header = {"schema_version": SCHEMA_VERSION, "version": __version__, **about}
        self.replace(files | {"summary.json": encode_json(header | summary | {"intervals": spans})})
