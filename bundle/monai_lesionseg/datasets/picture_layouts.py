"""The folder layouts of 2D data sets, as they are downloaded."""

import re
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace
from pathlib import Path, PurePosixPath

from monai_lesionseg.datasets.case import Case, MaskFile
from monai_lesionseg.datasets.layouts import guess_patient, images_by_key
from monai_lesionseg.datasets.splits import split_name
from monai_lesionseg.errors import InputError
from monai_lesionseg.io.image import format_of, stem_of
from monai_lesionseg.io.tables import read_table

_MASK_SUFFIX = re.compile(r"(_mask(_\d+)?|_segmentation)$")
_ISIC_IMAGES = re.compile(r"ISIC.*_(Training|Validation|Test)_(v2_)?(Data|Input)")
_ISIC_MASKS = re.compile(r"ISIC.*(_Part1|_Task1_\w+)_GroundTruth")


def read_pictures(root: Path) -> list[Case] | None:
    """The cases of whichever 2D layout is at or shortly below ``root``, split as a ``splits.csv`` there says."""
    folders = _folders_under(root, depth=6)
    for read in (_read_covid_qu_ex, _read_shenzhen, _read_busi, _read_isic, _read_pair):
        if cases := read(folders):
            return _with_splits(cases, root / "splits.csv") if (root / "splits.csv").exists() else cases
    return None


def _read_covid_qu_ex(folders: Sequence[Path]) -> list[Case]:
    """The part with infection masks. The larger part with lung masks alone repeats its images under other splits."""
    cases = []
    for group in (folder.parent for folder in folders if folder.name == "infection masks"):
        split = next((s for part in group.parts[:-3:-1] if (s := split_name(part)) in ("train", "val", "test")), None)
        masks = {"lung": group / "lung masks", "infection": group / "infection masks"}
        found = {label: images_by_key(folder).values() for label, folder in masks.items() if folder.is_dir()}
        cases += _paired(images_by_key(group / "images").values(), found, split)
    return cases


def _read_shenzhen(folders: Sequence[Path]) -> list[Case]:
    """X-rays with lung masks, of which only some have one. A name that ends in ``_0`` is a normal chest.

    Its mask has a value for infection that no pixel takes. The others show tuberculosis, which nobody has outlined.
    """
    cases = []
    for folder in (folder for folder in folders if folder.name == "CXR_png" and (folder.parent / "masks").is_dir()):
        images = images_by_key(folder)
        for mask in _pictures_in(folder.parent / "masks"):
            name = _MASK_SUFFIX.sub("", stem_of(mask))
            if name not in images:
                raise InputError(f"{mask}: it has no image in {folder}. Add one of that name, or remove the mask.")
            labels = {"1": "lung", "2": "infection"} if name.endswith("_0") else {"1": "lung"}
            cases.append(Case(name, name, images[name], (MaskFile(mask, labels),)))
    return cases


def _read_busi(folders: Sequence[Path]) -> list[Case]:
    """Each image lies beside its masks, one for each lesion."""
    groups = [folder for folder in folders if folder.name in ("benign", "malignant", "normal")]
    files = [file for folder in groups for file in images_by_key(folder).values()]
    masks = [file for file in files if _MASK_SUFFIX.search(stem_of(file))]
    return _paired(sorted(set(files) - set(masks)), {"breast lesion": masks}) if masks else []


def _read_isic(folders: Sequence[Path]) -> list[Case]:
    """The 2017 and 2018 challenges. An archive often unpacks into a folder of its own name, once more."""
    masks = [file for folder in folders if _ISIC_MASKS.fullmatch(folder.name) for file in _pictures_in(folder)]
    cases = []
    for folder in folders:
        if name := _ISIC_IMAGES.fullmatch(folder.name):
            images = [file for file in _pictures_in(folder) if not file.stem.endswith("_superpixels")]
            cases += _paired(images, {"skin lesion": masks}, split_name(name[1]))
    return cases


def _read_pair(folders: Sequence[Path]) -> list[Case]:
    """``images/`` beside ``masks/``, as in Kvasir-SEG. It suits a task with one label, whatever that is."""
    pairs = [folder.parent for folder in folders if folder.name == "masks" and (folder.parent / "images").is_dir()]
    cases = []
    for pair in pairs:
        if masks := _pictures_in(pair / "masks"):
            label = "polyp" if "kvasir" in pair.name.lower() else "foreground"
            split = name if (name := split_name(pair.name)) in ("train", "val", "test") and len(pairs) > 1 else None
            paired = _paired(images_by_key(pair / "images").values(), {label: masks}, split)
            cases += [replace(case, patient=guess_patient(case.image)) for case in paired]
    return cases


def _paired(images: Iterable[Path], masks: Mapping[str, Iterable[Path]], split: str | None = None) -> list[Case]:
    """Each image with its masks of every label, found by name. These sets name no patients."""
    by_name: dict[tuple[str, str], list[MaskFile]] = {}
    for label, files in masks.items():
        for file in files:
            by_name.setdefault((label, _MASK_SUFFIX.sub("", stem_of(file))), []).append(MaskFile(file, {"1": label}))
    cases = []
    for image in images:
        name = stem_of(image)
        own = tuple(mask for label in masks for mask in by_name.get((label, name), ()))
        missing = next((label for label in masks if (label, name) not in by_name), "")
        problem = missing and f"{image}: it has no {missing} mask. Add one of that name, or remove the image."
        cases.append(Case(name, name, image, own, split, problem=problem))
    return cases


def _with_splits(cases: Sequence[Case], table: Path) -> list[Case]:
    """Rows match by file name without extension. An image that has no row is set aside in the split ``unlisted``."""
    rows: dict[str, dict[str, str]] = {}
    names = {case.name for case in cases}
    for row in read_table(table, ["image", "split"]):
        name = stem_of(PurePosixPath(row["image"].replace("\\", "/")))
        if name not in names:
            raise InputError(f"{table}: it lists {row['image']}, and there is no such image.")
        if split_name(rows.setdefault(name, row)["split"]) != split_name(row["split"]):
            raise InputError(f"{table}: {name} is in both {rows[name]['split']!r} and {row['split']!r}.")
    listed = [(case, rows.get(case.name)) for case in cases]
    return [
        replace(case, split=split_name(row["split"]), patient=row.get("patient") or case.name)
        if row
        else replace(case, split="unlisted", patient=case.name)
        for case, row in listed
    ]


def _folders_under(root: Path, depth: int) -> list[Path]:
    children = sorted(path for path in root.iterdir() if path.name[0] not in "._" and path.is_dir()) if depth else []
    return [root, *(folder for child in children for folder in _folders_under(child, depth - 1))]


def _pictures_in(folder: Path) -> list[Path]:
    return [file for file in images_by_key(folder).values() if format_of(file) == "picture"]
