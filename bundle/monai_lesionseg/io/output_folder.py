"""The folder of results: what is in it already, and who wrote it."""

import hashlib
import json
from collections.abc import Mapping
from pathlib import Path

from monai_lesionseg.errors import InputError
from monai_lesionseg.io.files import PARTIAL_PATTERN, write_bytes, write_json


def ledger_of(folder: Path, purpose: str) -> Path:
    """The file in which an :class:`OutputFolder` lists what it has written."""
    return folder / f".lesionseg-{purpose}.json"


class OutputFolder:
    """A folder that keeps a ledger of the files that lesionseg wrote into it, with their hashes.

    A file that the ledger does not vouch for, such as a mask that a person corrected in place, is never replaced.

    Args:
        purpose: names the ledger, so that different commands can share a folder.
    """

    def __init__(self, path: Path, purpose: str = "case") -> None:
        self.path, self.ledger = path, ledger_of(path, purpose)
        try:
            ledger = json.loads(self.ledger.read_bytes())
            self.job: str | None = ledger["job"]
            self.hashes: dict[str, list[str]] = ledger["sha256"]
        except OSError, ValueError, KeyError:
            self.job, self.hashes = None, {}

    def holds(self, job: str) -> bool:
        """Whether the complete results of this very job are here."""
        return self.job == job and all((self.path / name).is_file() and self._is_own(name) for name in self.hashes)

    def is_changed(self, name: str) -> bool:
        """Whether a file is there that lesionseg did not write like this."""
        return (self.path / name).exists() and not self._is_own(name)

    def require_replaceable(self, *names: str) -> None:
        for name in names:
            if self.is_changed(name):
                raise InputError(
                    f"{self.path / name}: lesionseg did not write this file, or it was changed since, so it is kept. "
                    "Move it, or choose another output folder."
                )

    def replace(self, files: Mapping[str, bytes], job: str = "") -> None:
        """Make ``files`` the folder's results, each atomically and in order, and remove earlier ones."""
        # A person's file that already has the new content loses nothing, and is not touched.
        kept = [name for name in files if self.is_changed(name) and self._has(name, files[name])]
        self.require_replaceable(*(name for name in (*files, *self.hashes) if name not in kept))
        new = {name: [hashlib.sha256(content).hexdigest()] for name, content in files.items()}
        # The ledger vouches for old and new alike first, so that a kill at any point leaves only known files.
        self._record(None, {name: self.hashes.get(name, []) + new.get(name, []) for name in self.hashes | new})
        for name in reversed(self.hashes):
            if name not in kept:
                (self.path / name).unlink(missing_ok=True)
        for leftover in self.path.glob(PARTIAL_PATTERN):
            leftover.unlink(missing_ok=True)
        for name, content in files.items():
            if name not in kept:
                write_bytes(self.path / name, content)
        self._record(job, new)

    def clear(self) -> None:
        """Remove earlier results, which would pass for current ones, unless a person has worked on them."""
        if self.hashes and not any(map(self.is_changed, self.hashes)):
            for name in (*reversed(self.hashes), self.ledger.name):
                (self.path / name).unlink(missing_ok=True)

    def _has(self, name: str, content: bytes) -> bool:
        return (self.path / name).is_file() and (self.path / name).read_bytes() == content

    def _is_own(self, name: str) -> bool:
        path = self.path / name
        if path.parent != self.path or not path.is_file():
            return False
        return hashlib.sha256(path.read_bytes()).hexdigest() in self.hashes.get(name, [])

    def _record(self, job: str | None, hashes: dict[str, list[str]]) -> None:
        write_json(self.ledger, {"job": job, "sha256": hashes})
        self.job, self.hashes = job, hashes
