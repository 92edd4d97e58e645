"""Files on disk or inside a zip archive, and writing that leaves no half file."""

import functools
import hashlib
import json
import os
import shutil
import tempfile
import uuid
import weakref
import zipfile
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path, PurePath
from typing import IO

from monai_lesionseg.errors import InputError, reading

type PathLike = str | os.PathLike[str]
type Paths = PathLike | Sequence[PathLike]

MAX_MEMBER_BYTES = 8 * 2**30
MAX_ARCHIVE_DEPTH = 3
_DIGEST_BYTES = 1 << 19
PARTIAL_PATTERN = ".lesionseg-*.partial"
"""What a process leaves behind if it is killed while it writes."""


def as_paths(paths: Paths) -> list[Path]:
    """One path or several. ``monai.bundle`` hands over a number where a folder is called ``2024``."""
    given = paths if isinstance(paths, Sequence) and not isinstance(paths, str) else [paths]
    return [Path(path if isinstance(path, os.PathLike) else str(path)) for path in given]


@dataclass(frozen=True)
class File:
    """A file on disk, or a file inside the zip archive at ``path``.

    Attributes:
        members: its name in the archive, after the names of any further archives that it is packed in.
    """

    path: Path
    members: tuple[str, ...] = ()

    def __str__(self) -> str:
        return str(self.location)

    @property
    def location(self) -> PurePath:
        """The path as if each archive were a folder."""
        return self.path.joinpath(*(member.lstrip("/") for member in self.members))

    def sibling(self, name: str) -> File:
        """The file of that name in the same folder."""
        if not self.members:
            return File(self.path.parent / name)
        folder, slash, _ = self.members[-1].rpartition("/")
        return File(self.path, (*self.members[:-1], folder + slash + name))

    def exists(self) -> bool:
        return self.members[-1] in self._archive.NameToInfo if self.members else self.path.is_file()

    def open(self) -> IO[bytes]:
        if not self.members:
            return self.path.open("rb")
        if (size := self._archive.getinfo(self.members[-1]).file_size) > MAX_MEMBER_BYTES:
            raise InputError(f"{self}: unpacks to {size / 2**30:.0f} GiB; the limit is {MAX_MEMBER_BYTES >> 30} GiB.")
        return self._archive.open(self.members[-1])

    def stamp(self) -> tuple[str, int, int, int]:
        """Values that change whenever the content does."""
        stat = self.path.stat()
        return str(self.path.resolve().joinpath(*self.members)), stat.st_size, stat.st_mtime_ns, stat.st_ctime_ns

    def digest(self) -> str:
        """A quick hash that tells two scans apart wherever they lie: that of the size and of a part in the middle."""
        if self.members:
            info = self._archive.getinfo(self.members[-1])
            return f"{info.file_size}-{info.CRC:08x}"
        with self.open() as stream:
            size = stream.seek(0, os.SEEK_END)
            stream.seek(max(0, size // 2 - _DIGEST_BYTES // 2))
            return f"{size}-{hashlib.sha256(stream.read(_DIGEST_BYTES)).hexdigest()[:16]}"

    @property
    def _archive(self) -> zipfile.ZipFile:
        return open_archive(File(self.path, self.members[:-1]))


def open_archive(file: File) -> zipfile.ZipFile:
    if len(file.members) >= MAX_ARCHIVE_DEPTH:
        raise InputError(f"{file}: archives are nested more than {MAX_ARCHIVE_DEPTH} deep. Unpack the outer ones.")
    with reading(file, "a zip archive"):
        return _open_archive(file, file.stamp())


@functools.lru_cache(maxsize=8)
def _open_archive(file: File, stamp: object) -> zipfile.ZipFile:
    """Parsing the table of contents once for each member would take quadratic time."""
    if not file.members:
        return zipfile.ZipFile(file.path)
    # So would seeking in a packed stream, so an inner archive is unpacked to a file that goes when it does.
    copy = tempfile.TemporaryFile()  # noqa: SIM115
    with file.open() as stream:
        shutil.copyfileobj(stream, copy)
    archive = zipfile.ZipFile(copy)
    weakref.finalize(archive, copy.close)
    return archive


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
