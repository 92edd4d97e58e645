"""Derive a model's settings from a data set that no shipped task is for, in the manner of nnU-Net.

A plan is an overlay of ``train.json``. So it travels into the trained bundle, and a user's settings go on top of it.
"""

import logging
import re
from collections.abc import Mapping, Sequence
from itertools import combinations
from typing import Any

import numpy as np

from monai_lesionseg.datasets.case import Case
from monai_lesionseg.errors import InputError
from monai_lesionseg.measure.regions import Regions
from monai_lesionseg.transforms.load import IGNORE, plain_name
from monai_lesionseg.transforms.own import COLOUR_PICTURE, CT_VOLUME, OTHER_VOLUME, PLANES, axes_for
from monai_lesionseg.workflows.configs import ROOT, Bundle, Config
from monai_lesionseg.workflows.survey import PICTURE_MODALITIES, Facts, survey

logger = logging.getLogger(__name__)

_SMALLEST_SIDE, _USUAL_SIDE, _LARGEST_SIDE, _LARGEST_CROP = 64, 192, 512, 256
_PIXELS_ACROSS = 10  # The networks halve their input twice before they look at it, so a region needs about this many.
_ABSOLUTE_CHANNELS = ("ct", "nonorm")  # nnU-Net's names for channels whose values mean the same in every image.
_MODALITIES = {"ct": "CT", "cbct": "CT", "pet": "PT", "pt": "PT", "suv": "PT", "spect": "NM", "us": "US"}
"""DICOM's terms, by a word in the name of the first channel."""


def needs_plan(config: Mapping[str, Any], cases: Sequence[Case], *, own_labels: bool) -> bool:
    """Whether a config is the default one, for a chest CT from random weights, and the data set is something else.

    Args:
        own_labels: the user has said that it is something else.
    """
    default = Bundle(ROOT).config("train.json")
    if config["finetune"] not in (False, default["finetune"]) or any(
        config[key] != default[key] for key in ("task", "regions")
    ):
        return False
    if own_labels:
        return True
    names = {plain_name(name) for name in _values_of(cases)}
    lung, infection = ({plain_name(alias) for alias in aliases} for aliases in default["regions"].values())
    if channels := {tuple(map(plain_name, case.channels)) for case in cases if case.channels}:
        return channels != {("ct",)} or not names & lung or not names <= lung | infection
    if names <= infection:  # Many kinds of image have a "lesion".
        logger.info("The labels are taken for infection in a chest CT. For other images, train with --own-labels.")
    return not names <= lung | infection


def own_regions(cases: Sequence[Case]) -> Config:
    """The config's ``labels``, ``regions`` and ``within`` for the names in a data set, numbered from 1."""
    values, within = _values_of(cases), {k: v for case in cases for m in case.masks for k, v in m.within.items()}

    def lineage(name: str, depth: int = 0) -> list[int]:
        outer = within.get(name)
        return [*(lineage(outer, depth + 1) if outer in values and depth < len(values) else ()), values[name]]

    names = sorted(values, key=lineage)
    _require_plain_text(cases[0], "label", names)
    if alike := [pair for pair in combinations(names, 2) if len(set(map(plain_name, pair))) == 1]:
        raise InputError(f"{cases[0].masks[0].path}: the labels {alike[0]} are spelled too much alike. Rename one.")
    labels = {str(number): name for number, name in enumerate(names, 1)}
    return {"labels": labels, "regions": {name: [name] for name in names}, "within": within}


def make_plan(cases: Sequence[Case]) -> Config:
    """Read every case, and give the overlay for a model of them. Its figures come from the training cases alone."""
    cases, plan = [case for case in cases if case.split in ("train", "val", "test")], own_regions(cases)
    every = survey(cases, Regions(plan["regions"], plan["within"]))
    facts = [own for own, case in zip(every, cases, strict=True) if case.split == "train"]
    if not any(own.labelled_values.size for own in facts):
        raise InputError(f"{cases[0].masks[0].path}: no training case has any voxel of a label. Check the masks.")
    numbered = tuple(f"channel {number}" for number in range(every[0].channels))
    names = next((case.channels for case in cases if len(case.channels) == len(numbered)), numbered)
    _require_plain_text(cases[0], "channel", names)
    plan |= _coding(plan["labels"], _values_of(cases)) | _images(every, names)
    plan |= _scaling(facts, names, is_ct=plan["modalities"] == ["CT"]) | _geometry(facts)
    if len(names) > 1 or plan["context_mm"] == 0:
        has_colour = len(names) == 1 and any(COLOUR_PICTURE in own.kinds for own in facts)
        plan |= {"channels": 3 if has_colour else len(names), "context_mm": 0}
    overlays = ["own_labels", "own_data", *["own_pictures"] * facts[0].is_picture]
    return {k: v for name in overlays for k, v in Bundle(ROOT).config(f"tasks/{name}.json").items()} | plan


def _values_of(cases: Sequence[Case]) -> dict[str, int]:
    """The first value that each label has in the masks."""
    values: dict[str, int] = {}
    for value, name in (pair for case in cases for mask in case.masks for pair in mask.labels.items()):
        if int(value) and plain_name(name) != IGNORE:
            values.setdefault(name, int(value))
    return values


def _require_plain_text(case: Case, kind: str, names: Sequence[str]) -> None:
    """To MONAI, ``$``, ``@``, ``%``, ``#``, ``::`` and names such as ``_target_`` are instructions."""
    if odd := [name for name in names if not re.fullmatch(r"[^\W_][^$@#\n]*", name) or "::" in name]:
        raise InputError(
            f"{case.image}: the {kind} {odd[0]!r} cannot stand in a config. Name it in letters and digits."
        )


def _coding(numbered: Mapping[str, str], values: Mapping[str, int]) -> Config:
    """Predicted masks get the data set's own values, unless those are ambiguous."""
    own = {str(values[name]): name for name in numbered.values()}
    if len(own) < len(numbered) or own == numbered:
        return {}
    return {"labels": own, "to_result": {"_target_": "Compose", "transforms": ["@measure_labels", "@to_own_values"]}}


def _images(facts: Sequence[Facts], names: Sequence[str]) -> Config:
    """Which images the model takes: the kinds that it has seen, and DICOM of their modality."""
    # An image that lies between two kinds does not widen what the others show.
    kinds = set.intersection(*(own.kinds for own in facts)) or set.union(*(own.kinds for own in facts))
    if facts[0].is_picture:
        guessed = list(PICTURE_MODALITIES)
    else:
        named = (_MODALITIES[word] for word in plain_name(names[0]).split() if word in _MODALITIES)
        guessed = [next(named, "MR" if OTHER_VOLUME in kinds else "CT")]
    modalities = sorted({own.modality for own in facts} - {""}) or guessed
    if all(own.kinds == {CT_VOLUME, OTHER_VOLUME} for own in facts):
        kinds = {CT_VOLUME if modalities == ["CT"] else OTHER_VOLUME}
    return {"channel_names": list(names), "kinds": sorted(kinds), "modalities": modalities}


def _scaling(facts: Sequence[Facts], names: Sequence[str], *, is_ct: bool) -> Config:
    """A fixed window for CT numbers. Other values differ from scan to scan, and are scaled in each."""
    windows = [
        _window(facts, number) if plain_name(name) in _ABSOLUTE_CHANNELS or (is_ct and number == 0) else None
        for number, name in enumerate(names)
    ]
    if len(names) == 1 and facts[0].is_picture:
        return {}
    return {"window": windows[0], "windows": ["@window", *windows[1:]]}


def _window(facts: Sequence[Facts], channel: int) -> list[float]:
    """The values within the labels, as nnU-Net takes them, with a margin in which their surroundings still show."""
    low, high = np.percentile(np.concatenate([own.labelled_values[channel] for own in facts]), [0.5, 99.5])
    margin = max((high - low) / 4, np.median([np.ptp(own.ranges[channel]) for own in facts]) / 20) or 1
    digits = 1 - int(np.floor(np.log10(margin)))
    return [round(float(limit), digits) + 0.0 for limit in (low - margin, high + margin)]  # The sum avoids -0.


def _geometry(facts: Sequence[Facts]) -> Config:
    """The slices, the working grid, the mirrorings and the batches."""
    shape, spacing = (np.median([getattr(own, name) for own in facts], axis=0) for name in ("shape", "spacing"))
    # The sharpest plane, with axial slices unless another is clearly better.
    plane = PLANES[np.argmin(shape) if shape.min() == 1 else np.argmax(spacing * [1.25, 1, 1])]
    across, *in_plane = axes_for(plane)
    extent = (shape * spacing)[in_plane]
    proportions, native = extent / np.sqrt(extent.prod()), np.sqrt(shape[in_plane].prod())

    widths = np.ma.masked_invalid([own.widths[:, in_plane] for own in facts])
    needed = _PIXELS_ACROSS / (np.ma.median(widths, axis=0) * proportions).min()
    side = max(_SMALLEST_SIDE, min(max(needed, min(native, _USUAL_SIDE)), 2 * native, _LARGEST_SIDE))
    size = [32 * max(1, round(side * proportion / 32)) for proportion in proportions]

    flips = [[axis - 2] for axis in (1, 0) if _may_mirror(facts, in_plane[axis])]
    slices = sum(own.shape[across] for own in facts)
    shown = sum(own.last_region_shares[across] * own.shape[across] for own in facts) / slices
    return {
        "plane": plane,
        "grid_size": size,
        "roi_size": list(size),
        "crop_size": [min(length, _LARGEST_CROP) for length in size],
        "context_mm": 0 if shape[across] < 3 else float(f"{max(spacing[across], extent[0] / size[0]):.2g}"),
        "flips": flips + [[-1, -2]] * (len(flips) == 2),
        "batch_size": int(np.clip(slices // 20, 4, 12)),  # A small data set needs more steps in an epoch.
        "healthy_weight": float(f"{2 * shown / (1 - shown):.2g}") if 0 < shown < 1 / 3 else 1,
    }


def _may_mirror(facts: Sequence[Facts], axis: int) -> bool:
    """Whether every region is found on both sides of the middle and of every other one. A left kidney is not."""
    centres = np.array([[0.5, *own.centres[:, axis]] for own in facts])
    for first, second in combinations(centres.T, 2):
        offsets = (first - second)[np.isfinite(first - second)]
        if min(np.count_nonzero(offsets > 0), np.count_nonzero(offsets < 0)) < max(2, offsets.size / 4):
            return False
    return True
