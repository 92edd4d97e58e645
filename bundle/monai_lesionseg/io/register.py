"""The register of a cohort's folder: which input each case came from, and what else is known about it.

The figures are not in it. They are in each case's ``report.json``.
"""

import json
import os
from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import Any, Self

from monai_lesionseg.errors import reading
from monai_lesionseg.io.files import write_json
from monai_lesionseg.io.output_folder import ledger_of
from monai_lesionseg.io.tables import read_table

REGISTER = ".lesionseg-cases.json"

_SCHEMA_VERSION = 1


@dataclass
class Entry:
    """One case.

    Attributes:
        input: its path as the user gave it.
        path: the same path resolved, or empty if it is not known.
        series: the UID of its DICOM series.
        digest: a hash of a part of its content, by which it is known again after it was moved.
        listed_in: the resolved path of the list that named it, if one did.
        columns: that list's other columns.
        tags: the DICOM attributes that were asked for.
        options: the options of its last run, with which a correction is measured too.
        given: a hash that changes with the mask that was last given for it.
        mask_digest: the ``digest`` of the scan that its mask was made for.
        failure: why it has no valid result.
        note: why its last run failed although its earlier result stands.
    """

    input: str = ""
    path: str = ""
    series: str = ""
    digest: str = ""
    listed_in: str = ""
    columns: dict[str, str] = field(default_factory=dict)
    tags: dict[str, str] = field(default_factory=dict)
    options: dict[str, Any] = field(default_factory=dict)
    given: str = ""
    mask_digest: str = ""
    failure: str = ""
    note: str = ""


@dataclass
class Register:
    """The cases of a folder by name, in the order in which they came, and the reason for each path that was skipped."""

    cases: dict[str, Entry] = field(default_factory=dict)
    skipped: list[tuple[str, str]] = field(default_factory=list)

    @classmethod
    def of(cls, folder: Path) -> Self:
        """Read a folder's register. A case whose folder was deleted leaves it, and one that was copied in joins it."""
        register = cls._read(folder) if (folder / REGISTER).exists() else cls._from_summary(folder)
        held = sorted(report.parent.name for report in folder.glob("*/report.json"))
        cases = {name: entry for name, entry in register.cases.items() if entry.failure or (folder / name).is_dir()}
        copied_in = [name for name in held if name not in cases and ledger_of(folder / name, "case").exists()]
        return cls(cases | {name: Entry() for name in copied_in}, register.skipped)

    def save(self, folder: Path) -> None:
        write_json(folder / REGISTER, {"schema_version": _SCHEMA_VERSION, **asdict(self)})

    @classmethod
    def _read(cls, folder: Path) -> Self:
        with reading(folder / REGISTER, "the register of a cohort; delete it to have it rebuilt from summary.csv"):
            content = json.loads((folder / REGISTER).read_bytes())
            cases = {name: Entry(**entry) for name, entry in content["cases"].items()}
            return cls(cases, [(path, reason) for path, reason in content["skipped"]])

    @classmethod
    def _from_summary(cls, folder: Path) -> Self:
        """Version 0.1.0 kept no register, but its summary names the inputs of its last call."""
        if not ledger_of(folder, "summary").exists() or not (folder / "summary.csv").exists():
            return cls()
        cases = {}
        for row in read_table(folder / "summary.csv", ["case", "status"]):
            failure = row["message"] if row["status"] == "failed" else ""
            cases[row["case"]] = Entry(row["input"], os.path.realpath(row["input"]), failure=failure)
        skipped = read_table(folder / "skipped.csv", ["input", "reason"]) if (folder / "skipped.csv").exists() else []
        return cls(cases, [(row["input"], row["reason"]) for row in skipped])
