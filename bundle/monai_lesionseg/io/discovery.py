"""Find the images in whatever the user points at: a file, a folder tree, a DICOMDIR or a zip archive."""

import os
from collections.abc import Collection, Iterator
from dataclasses import dataclass, field
from pathlib import Path, PurePath

from pydicom import uid

from monai_lesionseg.errors import InputError, reading
from monai_lesionseg.io.dicom_headers import AXIAL_CT, Wanted, is_dicom, read_dataset
from monai_lesionseg.io.files import File, PathLike, open_archive
from monai_lesionseg.io.image import Source, format_of


@dataclass
class Found:
    """The images under a path. ``skipped`` and ``unreadable`` pair a path with the reason."""

    sources: list[Source] = field(default_factory=list)
    skipped: list[tuple[str, str]] = field(default_factory=list)
    unreadable: list[tuple[str, str]] = field(default_factory=list)

    def why_empty(self, path: Path) -> str:
        reasons = dict.fromkeys(reason for _, reason in self.skipped)
        if self.unreadable:
            return self.unreadable[0][1]
        if reasons:
            return f"{path}: holds no image for this task: {'; '.join(list(reasons)[:3])}."
        return f"{path}: holds no DICOM, NIfTI, NRRD, MHA, PNG, JPEG, TIFF or BMP image."


def discover(path: Path, wanted: Wanted = AXIAL_CT, ignore: Collection[Path] = ()) -> Found:
    """Group what lies under ``path`` into images, reading headers only.

    Args:
        ignore: resolved folders not to enter, such as the one for results.
    """
    if not path.exists():
        raise InputError(f"{path}: no such file or folder.")
    if path.name.upper() == "DICOMDIR":
        path = path.parent
    found = Found()
    series: dict[str, list[File]] = {}
    skipped: dict[tuple[str, str], list[File]] = {}
    plain: list[Source] = []
    dicom_folders, discs = set(), set()
    for file in _walk(path, ignore, found):
        if kind := format_of(file.location):
            plain.append(Source(str(file), kind, (file,)))
        elif file.location.name.upper() == "DICOMDIR":
            discs.add(file.location.parent)
        elif _sort_dicom(file, wanted, series, skipped, found) and wanted.is_series:
            dicom_folders.add(file.location.parent)

    found.sources += [Source(_common_path(files), "dicom", tuple(files), key) for key, files in series.items()]
    found.skipped += [(_common_path(files), reason) for (_, reason), files in skipped.items()]
    for source in plain:
        location = source.files[0].location
        if source.format == "picture" and (location.parent in dicom_folders or discs.intersection(location.parents)):
            found.skipped.append((source.name, "it is a picture among DICOM files, such as a viewer's thumbnail"))
        else:
            found.sources.append(source)
    found.sources.sort(key=lambda source: (source.name, source.uid))
    return found


def single_source(path: PathLike, wanted: Wanted = AXIAL_CT) -> Source:
    """The one image at ``path``."""
    found = discover(Path(path), wanted)
    if not found.sources:
        raise InputError(found.why_empty(Path(path)))
    if len(found.sources) > 1:
        raise InputError(f"{path}: holds {len(found.sources)} images or series where one is expected. Name one.")
    return found.sources[0]


def _walk(path: Path, ignore: Collection[Path], found: Found, above: tuple[Path, ...] = ()) -> Iterator[File]:
    try:
        if path.is_dir():
            if (real := path.resolve()) in above or (above and real in ignore):  # A link may lead in a circle.
                return
            with reading(path, "a folder"):
                children = sorted(child for child in path.iterdir() if not _is_litter(PurePath(child.name)))
            for child in children:
                yield from _walk(child, ignore, found, (*above, real))
        elif path.suffix.lower() == ".zip":
            members = sorted(info.filename for info in open_archive(path).infolist() if not info.is_dir())
            yield from (File(path, member) for member in members if not _is_litter(PurePath(member)))
        elif path.is_file() or not path.exists():  # A broken link must fail as a case; a pipe must not be opened.
            yield File(path)
    except InputError as error:
        found.unreadable.append((str(path), str(error)))


def _is_litter(path: PurePath) -> bool:
    return any(part.startswith(".") or part == "__MACOSX" for part in path.parts)


def _sort_dicom(
    file: File, wanted: Wanted, series: dict[str, list[File]], skipped: dict[tuple[str, str], list[File]], found: Found
) -> bool:
    """File a DICOM file under its series, and say whether it is one."""
    try:
        if not is_dicom(file):
            if file.location.suffix.lower() == ".dcm":
                raise InputError(f"{file}: it is not DICOM, or is truncated. Export it again.")
            return False
        with reading(file, "DICOM"):
            dataset = read_dataset(file)
            if dataset.file_meta.get("MediaStorageSOPClassUID") == uid.MediaStorageDirectoryStorage:
                return True
            key = str(dataset.get("SeriesInstanceUID") or "")
            if reason := wanted.why_not(dataset):
                skipped.setdefault((key, reason), []).append(file)
            elif not wanted.is_series:
                found.sources.append(Source(str(file), "dicom-picture", (file,)))
            elif key:
                series.setdefault(key, []).append(file)
            else:
                raise InputError(f"{file}: it has no SeriesInstanceUID; it is truncated or was stripped.")
    except InputError as error:
        found.unreadable.append((str(file), str(error)))
    return True


def _common_path(files: list[File]) -> str:
    return os.path.commonpath([file.location for file in files]) or "."
