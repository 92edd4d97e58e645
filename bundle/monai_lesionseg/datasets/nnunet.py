"""nnU-Net's raw layout, in its first and second versions, restated as a datalist.

The first version is the Medical Segmentation Decathlon's, except that each channel has a file of its own. The second
lists no cases, gives the values by name, and may join values into regions.
"""

import json
import re
from collections.abc import Mapping, Sequence
from itertools import combinations, count
from pathlib import Path
from typing import Any

from monai_lesionseg.datasets.splits import divide_at_random
from monai_lesionseg.errors import InputError, reading
from monai_lesionseg.io.image import format_of, stem_of

type Item = dict[str, Any]

_PATIENT = re.compile(r"(.*?(?:patient|subject|sub)[-_]?\d+)[-_].+", re.IGNORECASE)  # As in patient001_frame01.


def as_datalist(path: Path, description: dict[str, Any]) -> dict[str, Any]:
    """The content of a ``dataset.json`` as a datalist. One that is not nnU-Net's stays as it is."""
    root, channels, labels = path.parent, len(channel_names(description)), description.get("labels")
    if isinstance(labels, dict) and not all(str(name).isdecimal() and isinstance(v, str) for name, v in labels.items()):
        description = description | _values_and_regions(path, labels, description.get("regions_class_order") or ())
    ending, training, test = description.get("file_ending"), description.get("training") or [], []
    if isinstance(listed := description.get("dataset"), dict):
        training = [{"case": name, "image": case["images"], "label": case["label"]} for name, case in listed.items()]
    elif ending and (root / "imagesTr").is_dir():
        training = _cases_in(root, "Tr", ending, channels)
        test = _cases_in(root, "Ts", ending, channels) if (root / "labelsTs").is_dir() else []
    elif any(_is_split_into_channels(root, item) for item in training):
        lists = {key: description[key] for key in ("training", "validation", "test") if key in description}
        return description | {key: [_with_channels(item, channels) for item in own] for key, own in lists.items()}
    else:
        return description
    kept = ("labels", "within", "channel_names", "modality")
    return {key: description[key] for key in kept if key in description} | _with_splits(root, training, test)


def channel_names(description: Mapping[str, Any]) -> tuple[str, ...]:
    """The names of an image's channels in their order, or none if the data set does not give them."""
    names = description.get("channel_names") or description.get("modality") or ()
    if isinstance(names, dict):
        names = [names[key] for key in sorted(names, key=lambda key: int(key) if key.isdecimal() else 0)]
    return (names,) if isinstance(names, str) else tuple(map(str, names))


def _is_split_into_channels(root: Path, item: Any) -> bool:
    if not isinstance(item, dict) or not isinstance(item.get("image"), str):
        return False
    return not (root / item["image"]).exists() and (root / _with_channels(item, 1)["image"][0]).exists()


def _with_channels(item: Any, channels: int) -> Any:
    """The first version lists ``case.nii.gz``, and means ``case_0000.nii.gz`` and so on."""
    if not isinstance(item, dict):
        return item
    name = stem_of(image := Path(item["image"]))
    files = [str(image.with_name(f"{name}_{n:04}{image.name[len(name) :]}")) for n in range(max(1, channels))]
    return {"case": name, "patient": _patient_of(name), **item, "image": files}


def _cases_in(root: Path, part: str, ending: str, channels: int) -> list[Item]:
    """A case for each name among the images or the labels, with all the files that it ought to have."""
    images, labels = (
        [file.name.removesuffix(ending) for file in (root / folder).glob(f"[!.]*{ending}")]
        for folder in (f"images{part}", f"labels{part}")
    )
    if format_of(Path(f"image{ending}")) == "picture" and not any(name.endswith("_0001") for name in images):
        channels = 1  # Red, green and blue are three channels in one file.
    files = dict.fromkeys(labels, max(1, channels))
    for image in images:
        name, number = numbered.groups() if (numbered := re.fullmatch(r"(.+)_(000\d|001\d)", image)) else (image, 0)
        files[name] = max(files.get(name, channels), int(number) + 1)
    return [
        {
            "case": name,
            "image": [f"images{part}/{name}_{number:04}{ending}" for number in range(files[name])],
            "label": f"labels{part}/{name}{ending}",
        }
        for name in sorted(files)
    ]


def _with_splits(root: Path, training: Sequence[Item], test: Sequence[Item]) -> dict[str, list[Item]]:
    """The cases by split. As in nnU-Net, the order of their names says nothing about them."""
    if (folds := root / "splits_final.json").is_file():
        with reading(folds, "nnU-Net's folds"):
            first = json.loads(folds.read_bytes())[0]
            split_of = {name: split for split in ("val", "train") for name in first[split]}
        patients = {item["case"]: item["case"] for item in (*training, *test)}
    else:
        patients = {item["case"]: _patient_of(item["case"]) for item in (*training, *test)}
        divided = divide_at_random({patients[item["case"]] for item in training}, test=not test)
        split_of = {name: divided.get(patient, "test") for name, patient in patients.items()}
    lists: dict[str, list[Item]] = {"train": [], "val": [], "test": []}
    for split, item in [(split_of.get(own["case"], "unlisted"), own) for own in training] + [("test", i) for i in test]:
        lists.setdefault(split, []).append(item | {"patient": patients[item["case"]]})
    return lists


def _patient_of(name: str) -> str:
    return found[1] if (found := _PATIENT.fullmatch(name)) else name


def _values_and_regions(path: Path, labels: Mapping[str, Any], class_order: Sequence[int]) -> dict[str, Any]:
    """A datalist's ``labels`` and ``within``, from names that each stand for one value or for several.

    A value means the smallest region that holds it. Each region's first value is the one that a predicted mask gets.
    """
    given = {name: set(map(int, values if isinstance(values, list) else [values])) for name, values in labels.items()}
    regions = {name: values for name, values in given.items() if values != {0} and name != "ignore"}
    if with_background := [name for name, values in regions.items() if 0 in values]:
        raise InputError(f"{path}: the region {with_background[0]!r} holds 0, which is the background. Take it out.")
    for (first, a), (second, b) in combinations(regions.items(), 2):
        if a & b and not (a < b or b < a):
            raise InputError(
                f"{path}: the regions {first!r} and {second!r} overlap, and neither lies within the other, so one mask "
                "cannot hold both. Name each value as a label of its own."
            )
    smallest_first = sorted(regions, key=lambda name: len(regions[name]))
    preferred = dict(zip(regions, class_order, strict=False))
    unused = (value for value in count(1) if not any(value in values for values in given.values()))
    meanings, within = {str(value): "ignore" for value in given.get("ignore", ())}, {}
    for name, values in regions.items():
        if outer := next((other for other in smallest_first if values < regions[other]), None):
            within[name] = outer
        # A region that its inner ones fill, as two kidneys fill "kidneys", still needs a value.
        own = values.difference(*(inner for inner in regions.values() if inner < values)) or {next(unused)}
        meanings |= {str(value): name for value in sorted(own, key=lambda value: (value != preferred.get(name), value))}
    return {"labels": meanings, "within": within}
