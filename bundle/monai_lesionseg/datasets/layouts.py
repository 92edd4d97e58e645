"""The folder layouts of CT data sets."""

import re
from collections.abc import Callable
from pathlib import Path

from monai_lesionseg.datasets.case import Case, MaskFile
from monai_lesionseg.datasets.splits import split_name
from monai_lesionseg.errors import InputError
from monai_lesionseg.io.image import format_of, stem_of
from monai_lesionseg.io.tables import read_table

_MASK_FOLDERS = {"lungs": {"1": "lung", "2": "lung"}, "infection": {"1": "infection", "2": "infection"}}
_COVID_CT_SEG_LABELS = {"1": "left lung", "2": "right lung", "3": "infection"}


def read_folders(root: Path) -> list[Case] | None:
    """``images/`` with ``lungs/``, ``infection/`` or both, matched by name, and optionally ``cases.csv``."""
    folders = {name: images_by_key(root / name) for name in _MASK_FOLDERS if (root / name).is_dir()}
    if not folders or not (root / "images").is_dir():
        return None
    images, table = images_by_key(root / "images"), root / "cases.csv"
    cases = []
    for row in read_table(table, ["case"]) if table.exists() else [{"case": name} for name in images]:
        name = row["case"]
        if name not in images:
            raise InputError(f"{table}: the case {name!r} has no image in {root / 'images'}.")
        masks = tuple(MaskFile(found[name], _MASK_FOLDERS[kind]) for kind, found in folders.items() if name in found)
        problem = "" if masks else f"{images[name]}: it has no mask of that name in {' or '.join(folders)}."
        if row.get("split") == "":
            raise InputError(f"{table}: the case {name!r} has no split.")
        split = split_name(row["split"]) if "split" in row else None
        patient = row.get("patient") or guess_patient(images[name])
        cases.append(Case(name, patient, images[name], masks, split, problem=problem))
    return cases


def read_covid_ct_seg(root: Path) -> list[Case] | None:
    """COVID-19-CT-Seg as Zenodo and Kaggle serve it. Kaggle renames the scans, so cases match by their numbers."""
    folders = {path.name.lower(): path for path in root.iterdir() if path.is_dir()}
    scans = folders.get("covid-19-ct-seg_20cases") or folders.get("ct_scans")
    if scans is None or "lung_and_infection_mask" not in folders:
        return None
    masks = images_by_key(folders["lung_and_infection_mask"], _covid_ct_seg_name)
    cases = []
    for name, image in images_by_key(scans, _covid_ct_seg_name).items():
        own = (MaskFile(masks[name], _COVID_CT_SEG_LABELS),) if name in masks else ()
        problem = "" if own else f"{image}: it has no mask in {folders['lung_and_infection_mask']}."
        cases.append(Case(name, guess_patient(Path(name)), image, own, problem=problem))
    return cases


def guess_patient(image: Path) -> str:
    """The patient that a file's name suggests, where the data set names none."""
    name = stem_of(image)
    if scan := re.match(r"radiopaedia_\d+", name):  # COVID-19-CT-Seg has two scans of some patients.
        return scan[0]
    if format_of(image) == "picture" and (numbered := re.fullmatch(r"(.*\d\D+)\d+", name)):
        return numbered[1]  # patient07_slice120
    return name


def _covid_ct_seg_name(path: Path) -> str:
    name = stem_of(path).lower().replace("covid-19", "")
    return "_".join([name.split("_")[0], *re.findall(r"\d+", name)])


def images_by_key(folder: Path, key: Callable[[Path], str] = stem_of) -> dict[str, Path]:
    """The images and series in a folder, by their names without extension."""
    found: dict[str, Path] = {}
    for path in sorted(folder.iterdir()):
        is_image = path.is_dir() or format_of(path) or path.suffix.lower() in (".dcm", ".zip")
        if is_image and not path.name.startswith(".") and found.setdefault(key(path), path) != path:
            raise InputError(f"{path}: {found[key(path)].name} beside it is the same case. Keep one of them.")
    return found
