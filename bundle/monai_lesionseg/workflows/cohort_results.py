"""What a run over a cohort returns: a line for each case, without its voxels."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, Literal

from monai_lesionseg.reports.summary import terminal_table


@dataclass(frozen=True)
class CaseResult:
    """One case. A failed one has a ``message``, and neither ``folder`` nor figures.

    Attributes:
        folder: where its mask, ``report.json`` and ``report.html`` are.
        report: the content of ``report.json``.
    """

    case: str
    input: str
    message: str = ""
    folder: Path | None = None
    report: Mapping[str, Any] = field(default_factory=dict, repr=False)

    @property
    def status(self) -> Literal["ok", "failed"]:
        return "failed" if self.folder is None else "ok"

    @property
    def infection_ratio(self) -> float | None:
        return self.report.get("infection_ratio")

    @property
    def lung_ml(self) -> float | None:
        return self.report.get("lung_ml")

    @property
    def infection_ml(self) -> float | None:
        return self.report.get("infection_ml")

    @property
    def warnings(self) -> list[str]:
        return self.report.get("warnings", [])

    @property
    def mask_path(self) -> Path | None:
        return None if self.folder is None else min(self.folder.glob("mask.*"), default=None)

    def row(self) -> dict[str, Any]:
        return {"case": self.case, "input": self.input, "status": self.status, "message": self.message, **self.report}


@dataclass(frozen=True)
class Results:
    """The cases of one call, as a sequence, and what was ``skipped`` as pairs of path and reason."""

    cases: tuple[CaseResult, ...]
    skipped: tuple[tuple[str, str], ...] = ()

    def __len__(self) -> int:
        return len(self.cases)

    def __iter__(self) -> Iterator[CaseResult]:
        return iter(self.cases)

    def __getitem__(self, index: int) -> CaseResult:
        return self.cases[index]

    def __str__(self) -> str:
        return terminal_table([case.row() for case in self.cases], self.skipped)

    @property
    def ok(self) -> bool:
        return all(case.status == "ok" for case in self.cases)
