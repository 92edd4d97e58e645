"""Files on disk or inside a zip archive, and writing that leaves no half file."""

import functools
import json
import os
import uuid
import zipfile
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path, PurePath
from typing import IO

from monai_lesionseg.errors import InputError, reading

type PathLike = str | os.PathLike[str]
type Paths = PathLike | Sequence[PathLike]

MAX_MEMBER_BYTES = 8 * 2**30
PARTIAL_PATTERN = ".lesionseg-*.partial"
"""What a process leaves behind if it is killed while it writes."""


def as_paths(paths: Paths) -> list[Path]:
    """One path or several. ``monai.bundle`` hands over a number where a folder is called ``2024``."""
    given = paths if isinstance(paths, Sequence) and not isinstance(paths, str) else [paths]
    return [Path(path if isinstance(path, os.PathLike) else str(path)) for path in given]


@dataclass(frozen=True)
class File:
    """A file, or the ``member`` of the zip archive at ``path``."""

    path: Path
    member: str = ""

    def __str__(self) -> str:
        return str(self.location)

    @property
    def location(self) -> PurePath:
        """The path as if the archive were a folder."""
        return self.path / self.member.lstrip("/")

    def open(self) -> IO[bytes]:
        if not self.member:
            return self.path.open("rb")
        archive = open_archive(self.path)
        if (size := archive.getinfo(self.member).file_size) > MAX_MEMBER_BYTES:
            raise InputError(f"{self}: unpacks to {size / 2**30:.0f} GiB; the limit is {MAX_MEMBER_BYTES >> 30} GiB.")
        return archive.open(self.member)

    def stamp(self) -> tuple[str, int, int, int]:
        """Values that change whenever the content does."""
        stat = self.path.stat()
        return str(self.path.resolve() / self.member), stat.st_size, stat.st_mtime_ns, stat.st_ctime_ns


def open_archive(path: Path) -> zipfile.ZipFile:
    with reading(path, "a zip archive"):
        return _open_archive(File(path).stamp())


@functools.lru_cache(maxsize=4)
def _open_archive(stamp: tuple[str, int, int, int]) -> zipfile.ZipFile:
    """Parsing the table of contents once for each member would take quadratic time."""
    return zipfile.ZipFile(stamp[0])


forget_archives = _open_archive.cache_clear
"""For a forked process, which would otherwise share each archive's file position with its siblings."""


def write_bytes(path: Path, content: bytes) -> None:
    """Write atomically: ``path`` holds the old content or all of the new, whatever happens."""
    path.parent.mkdir(parents=True, exist_ok=True)
    temporary = path.with_name(PARTIAL_PATTERN.replace("*", uuid.uuid4().hex[:8]))
    try:
        temporary.write_bytes(content)
        temporary.replace(path)
    finally:
        temporary.unlink(missing_ok=True)


def write_json(path: Path, content: object) -> None:
    write_bytes(path, encode_json(content))


def encode_json(content: object) -> bytes:
    return json.dumps(content, indent=2, allow_nan=False).encode() + b"\n"
