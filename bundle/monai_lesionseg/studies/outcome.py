"""What a study gives back, and leaves in its folder."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from monai_lesionseg.io.files import PathLike
from monai_lesionseg.io.output_folder import OutputFolder
from monai_lesionseg.io.tables import encode_table
from monai_lesionseg.reports.summary import aligned, printable


@dataclass(frozen=True)
class Study:
    """The rows of a study's table, and what the reader should know about them."""

    rows: Sequence[Mapping[str, Any]]
    notes: Sequence[str] = ()
    ok: bool = True

    def __str__(self) -> str:
        names = dict.fromkeys(name for row in self.rows for name, value in row.items() if value is not None)
        columns = {name: [_as_text(row.get(name)) for row in self.rows] for name in names}
        return "\n".join([*aligned(columns, left=list(columns)[:1]), *map(printable, self.notes)])


class StudyFolder(OutputFolder):
    """``NAME.csv`` and ``NAME.png``. Making one refuses other people's files, before any work is done."""

    def __init__(self, path: PathLike, name: str) -> None:
        super().__init__(Path(path), name)
        self.table, self.picture = f"{name}.csv", f"{name}.png"
        self.require_replaceable(self.table, self.picture)

    def write(self, study: Study, picture: bytes, further: Mapping[str, bytes] | None = None) -> Study:
        self.replace({**(further or {}), self.picture: picture, self.table: encode_table(study.rows)})
        return study


def _as_text(value: object) -> str:
    return "-" if value is None else f"{value:.4g}" if isinstance(value, float) else printable(str(value))
