"""Find the images in whatever the user points at: a file, a folder tree, a DICOMDIR or a zip archive."""

import contextlib
import errno
from collections import Counter
from collections.abc import Collection, Iterator
from dataclasses import dataclass, field
from pathlib import Path, PurePath

from pydicom import uid

from monai_lesionseg.errors import InputError, reading
from monai_lesionseg.io import itk, nifti
from monai_lesionseg.io.dicom_headers import AXIAL_CT, MASKS, Wanted, is_dicom, read_dataset, text_of
from monai_lesionseg.io.files import File, PathLike, open_archive
from monai_lesionseg.io.image import Format, Source, format_of
from monai_lesionseg.io.series import Slice, common_path, count_listed_files, group_series
from monai_lesionseg.io.tables import TABLE_SUFFIXES

_CIRCLE = "it is a link that leads in a circle"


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
        return f"{path}: holds no DICOM, NIfTI, NRRD, MetaImage, PNG, JPEG, TIFF or BMP image."


def discover(path: Path, wanted: Wanted = AXIAL_CT, ignore: Collection[Path] = ()) -> Found:
    """Group what lies under ``path`` into images, reading headers only.

    Args:
        ignore: resolved folders not to enter, such as the one for results, and tables not to mention.
    """
    if not is_present(path):
        raise InputError(f"{path}: no such file or folder.")
    if path.name.upper() == "DICOMDIR":
        path = path.parent
    if path.suffix.lower() == ".img" and path.with_suffix(".hdr").is_file():
        path = path.with_suffix(".hdr")
    found = Found()
    dicom, plain = _DicomSorter(wanted, found), []
    for file in _walk(archive := _archive_around(path) or path, ignore, found):
        if archive != path and not file.location.is_relative_to(path):
            continue
        name, is_named = file.location.name.lower(), file == File(path)
        if name.endswith(TABLE_SUFFIXES) and not is_named:
            found.skipped.append((str(file), "it is a table; to use it as a list of cases, give it as the input"))
        elif name.endswith(".seg.nrrd") and not is_named and wanted != MASKS:
            found.skipped.append((str(file), "it is a segmentation, not a scan"))
        elif kind := format_of(file.location):
            plain.append(Source(str(file), kind, _with_data_file(file, kind)))
        else:
            dicom.add(file)
    dicom.finish()

    for source in plain:
        if source.format == "picture" and dicom.surrounds(source.files[0].location):
            found.skipped.append((source.name, "it is a picture among DICOM files, such as a viewer's thumbnail"))
        else:
            found.sources.append(source)
    found.sources.sort(key=lambda source: (source.name, source.uid))
    return found


def is_present(path: Path) -> bool:
    """Whether a path exists, or leads into a zip archive that does."""
    return path.exists() or _archive_around(path) is not None


def single_source(path: PathLike, wanted: Wanted = AXIAL_CT, series: str = "") -> Source:
    """The one image at ``path``, or the one there with the SeriesInstanceUID ``series``."""
    found = discover(Path(path), wanted)
    found.sources = [source for source in found.sources if source.uid == series or not series]
    if not found.sources:
        raise InputError(found.why_empty(Path(path)))
    if len(found.sources) > 1:
        raise InputError(f"{path}: holds {len(found.sources)} images or series where one is expected. Name one.")
    return found.sources[0]


def _archive_around(path: Path) -> Path | None:
    return next((above for above in path.parents if above.suffix.lower() == ".zip" and above.is_file()), None)


def _with_data_file(file: File, kind: Format) -> tuple[File, ...]:
    """A header and the file that holds its voxels. If that one is missing, reading says so."""
    with contextlib.suppress(InputError):
        if kind != "picture" and (data := itk.data_file(file) if kind == "itk" else nifti.data_file(file)):
            return file, data
    return (file,)


def _walk(path: Path, ignore: Collection[Path], found: Found, above: tuple[Path, ...] = ()) -> Iterator[File]:
    real = path.resolve() if path.is_dir() else None
    if real in above or _links_to_itself(path):
        found.skipped.append((str(path), _CIRCLE))
    elif real is None:
        if path.is_file() or not path.exists():  # A broken link must fail as a case; a pipe must not be opened.
            yield from _unpacked(File(path), found)
    elif not (above and real in ignore):
        try:
            with reading(path, "a folder"):
                children = sorted(child for child in path.iterdir() if not _is_litter(PurePath(child.name)))
        except InputError as error:
            found.unreadable.append((str(path), str(error)))
            return
        for child in children:
            if not (child.suffix == ".csv" and child.resolve() in ignore):
                yield from _walk(child, ignore, found, (*above, real))


def _links_to_itself(path: Path) -> bool:
    try:
        path.stat()
    except OSError as error:
        return error.errno == errno.ELOOP
    return False


def _unpacked(file: File, found: Found) -> Iterator[File]:
    """The file itself, or all that it holds if it is a zip archive."""
    if file.location.suffix.lower() != ".zip":
        yield file
        return
    try:
        members = sorted(info.filename for info in open_archive(file).infolist() if not info.is_dir())
    except InputError as error:
        found.unreadable.append((str(file), str(error)))
        return
    for member in members:
        if not _is_litter(PurePath(member)):
            yield from _unpacked(File(file.path, (*file.members, member)), found)


def _is_litter(path: PurePath) -> bool:
    return any(part.startswith(".") or part == "__MACOSX" for part in path.parts)


class _DicomSorter:
    """Takes files one by one, and adds those that are DICOM to ``found``."""

    def __init__(self, wanted: Wanted, found: Found) -> None:
        self.wanted, self.found = wanted, found
        self.slices: list[Slice] = []
        self.skipped: dict[tuple[str, str], list[File]] = {}
        self.listed_files: Counter[str] = Counter()
        self.folders: set[PurePath] = set()
        self.discs: set[PurePath] = set()

    def add(self, file: File) -> None:
        try:
            if file.location.name.upper() == "DICOMDIR":
                self.discs.add(file.location.parent)
                with contextlib.suppress(InputError), reading(file, "DICOM"):  # The images do not depend on it.
                    self.listed_files |= count_listed_files(read_dataset(file))
            elif is_dicom(file):
                self.folders.add(file.location.parent)
                with reading(file, "DICOM"):
                    self._sort(file)
            elif file.location.suffix.lower() == ".dcm":
                raise InputError(f"{file}: it is not DICOM, or is truncated. Export it again.")
        except InputError as error:
            self.found.unreadable.append((str(file), str(error)))

    def finish(self) -> None:
        self.found.sources += group_series(self.slices, self.listed_files)
        self.found.skipped += [(common_path(files), reason) for (_, reason), files in self.skipped.items()]

    def surrounds(self, location: PurePath) -> bool:
        """Whether a file lies on a DICOM disc, or among the slices of a series."""
        is_among = self.wanted.is_series and location.parent in self.folders
        return is_among or not self.discs.isdisjoint(location.parents)

    def _sort(self, file: File) -> None:
        dataset = read_dataset(file)
        if dataset.file_meta.get("MediaStorageSOPClassUID") == uid.MediaStorageDirectoryStorage:
            return
        if reason := self.wanted.why_not(dataset):
            self.skipped.setdefault((text_of(dataset, "SeriesInstanceUID"), reason), []).append(file)
        elif dataset.get("Modality") == "SEG":
            self.found.sources.append(Source(str(file), "dicom-seg", (file,)))
        elif not self.wanted.is_series:
            self.found.sources.append(Source(str(file), "dicom-picture", (file,)))
        elif "SeriesInstanceUID" in dataset or "Rows" in dataset:
            self.slices.append(Slice.of(file, dataset))
        else:
            raise InputError(f"{file}: it holds no image; it is truncated or was stripped. Export it again.")
