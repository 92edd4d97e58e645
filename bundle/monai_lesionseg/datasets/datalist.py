"""Decathlon-style datalists, and any mix of data sets as one."""

import json
from collections import Counter
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

from monai_lesionseg.datasets.case import Case, MaskFile
from monai_lesionseg.datasets.corrected import read_corrected
from monai_lesionseg.datasets.layouts import guess_patient, read_covid_ct_seg, read_folders
from monai_lesionseg.datasets.nnunet import as_datalist, channel_names
from monai_lesionseg.datasets.picture_layouts import read_pictures
from monai_lesionseg.datasets.splits import assign_splits, split_name
from monai_lesionseg.errors import InputError, reading
from monai_lesionseg.io.discovery import is_present
from monai_lesionseg.io.files import Paths, as_paths, encode_json
from monai_lesionseg.io.image import stem_of
from monai_lesionseg.io.readers import named_labels

SCHEMA_VERSION = 1
_LAYOUTS = (read_corrected, read_folders, read_covid_ct_seg, read_pictures)
_DECATHLON_KEYS = {"train": "training", "val": "validation"}
_STATE_LABELS = 'State what the values mean in a datalist, as in "labels": {"1": "lung", "2": "infection"}.'


def read_cases(sources: Paths, *, keep_bad: bool = False) -> list[Case]:
    """The cases of one or more data sets, each a folder or a datalist, with unique names and a split each.

    Args:
        keep_bad: give a case that lacks a file with its ``problem``, for a caller that lists it with others.
    """
    paths = [path.resolve() for path in as_paths(sources)]
    found = [(path, case) for path in paths for case in _read_source(path)]
    if not keep_bad and (problems := [case.problem for _, case in found if case.problem]):
        raise refuse_cases(problems)
    images = Counter((case.image, case.series) for _, case in found)
    if repeated := [image for (image, _), count in images.items() if count > 1]:
        raise InputError(f"{repeated[0]}: it is listed twice.")
    names = Counter(case.name for _, case in found)
    return assign_splits([replace(c, name=f"{path.stem}/{c.name}") if names[c.name] > 1 else c for path, c in found])


def refuse_cases(problems: Sequence[str]) -> InputError:
    """One error that lists what is wrong with each bad case."""
    heading = [f"{len(problems)} cases cannot be used. Repair them, or take them out of the data set:"]
    return InputError("\n  ".join([*heading * (len(problems) > 1), *problems]))


def load_split(
    sources: Paths | None, split: str, *, required: bool = True, keep_bad: bool = False
) -> list[dict[str, Any]]:
    """The items of one split, or of ``"all"``, for a MONAI data set. No sources give no items."""
    if sources is None:
        return []
    cases = read_cases(sources, keep_bad=keep_bad)
    items = [case.item() for case in cases if split_name(str(split)) in (case.split, "all")]
    if required and not items:
        present = ", ".join(sorted({str(case.split) for case in cases}))
        raise InputError(f"{as_paths(sources)[0]}: it has no split {split!r}, only {present}.")
    return items


def encode_datalist(cases: Sequence[Case]) -> bytes:
    """The datalist of cases, with their splits and absolute paths."""
    datalist: dict[str, Any] = {"schema_version": SCHEMA_VERSION, "training": [], "validation": []}
    for case in cases:
        datalist.setdefault(_DECATHLON_KEYS.get(str(case.split), str(case.split)), []).append(case.item())
    return encode_json(datalist)


def _read_source(path: Path) -> list[Case]:
    if not path.exists():
        raise InputError(f"{path}: no such file or folder.")
    cases: list[Case] | None
    if path.is_file():
        cases = _read_datalist(path)
    elif listed := [file for file in (path / "datalist.json", path / "dataset.json") if file.is_file()]:
        cases = _read_datalist(listed[0])
    else:
        cases = next((found for read in _LAYOUTS if (found := read(path)) is not None), None)
    if cases is None:
        raise InputError(
            f"{path}: it has none of the known layouts, such as nnU-Net's with its dataset.json, or images/ with "
            f"lungs/ and infection/, so its masks are ambiguous: 1 could be lung or infection. {_STATE_LABELS}"
        )
    if not cases:
        raise InputError(f"{path}: it holds no labelled case.")
    return cases


def _read_datalist(path: Path) -> list[Case]:
    with reading(path, "a datalist"):
        datalist = as_datalist(path, json.loads(path.read_text(encoding="utf-8-sig")))
        # The Decathlon's own `test` lists bare paths, without labels.
        lists = {
            split_name(key): items
            for key, value in datalist.items()
            if isinstance(value, list)
            and len(items := [item for item in value if isinstance(item, dict)]) == len(value)
        }
        if not any("label" in item or "masks" in item for item in lists.get("test", [])):
            lists.pop("test", None)
        given = set(lists) != {"train"}
        return [
            _read_item(path, item, datalist, split if given else None)
            for split, items in lists.items()
            for item in items
        ]


def _read_item(path: Path, item: dict[str, Any], datalist: dict[str, Any], split: str | None) -> Case:
    if "image" not in item or not (item.get("masks") or item.get("label")):
        raise InputError(f'{path}: the entry {item} needs "image", and "label" or "masks".')
    masks = []
    for mask in item.get("masks") or [{"path": item["label"]}]:
        names = mask.get("labels") or item.get("labels") or datalist.get("labels")
        if not names and (path.parent / mask["path"]).exists():
            names = named_labels(path.parent / mask["path"]) or None
        if not isinstance(names, dict) or not all(v.isdecimal() and isinstance(n, str) for v, n in names.items()):
            raise InputError(f"{path}: {mask['path']} is ambiguous: 1 could be lung or infection. {_STATE_LABELS}")
        if not any(map(int, names)):
            raise InputError(f"{path}: the labels of {mask['path']} name only the background. {_STATE_LABELS}")
        if max(map(int, names)) > 255:
            raise InputError(f"{path}: the labels of {mask['path']} go past 255. Number them from 1.")
        masks.append(MaskFile(path.parent / mask["path"], names, mask.get("within") or datalist.get("within", {})))
    files = item["image"] if isinstance(item["image"], list) else [item["image"], *item.get("further_images", ())]
    image, *further = (path.parent / file for file in files)
    if not (weight := float(item.get("weight", 1))) > 0:
        raise InputError(f"{path}: the weight of {image} must be positive, not {weight}.")
    rescale = (float(item["rescale"][0]), float(item["rescale"][1])) if "rescale" in item else None
    name, patient = str(item.get("case", stem_of(image))), str(item.get("patient", guess_patient(image)))
    case = Case(name, patient, image, tuple(masks), split, weight, rescale, item.get("series", ""), tuple(further))
    if missing := [str(file) for file in (image, *further, *(mask.path for mask in masks)) if not is_present(file)]:
        case = replace(case, problem=f"{path}: the case {name!r} needs {' and '.join(missing)}, which does not exist.")
    return replace(case, channels=channel_names(item) or channel_names(datalist))
