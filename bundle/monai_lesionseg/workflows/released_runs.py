"""Resume a run that an earlier release started, with the model and recipe that it recorded.

The shipped configs change between releases, so the command that started such a run now asks for something else.
"""

import json
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from monai_lesionseg.datasets import load_split
from monai_lesionseg.errors import reading
from monai_lesionseg.io.files import Paths
from monai_lesionseg.workflows.configs import ROOT, Bundle, Config, needed_by, under_changes
from monai_lesionseg.workflows.migration import migrate_config

RECORD_VERSION = 3

_RECIPE = ("model", "augmentation", "crop_size", "loss", "batch_size", "healthy_weight", "warmup", "decay")


def read_record(folder: Path) -> Config | None:
    """The record of the run in a folder, or None if there is nothing to resume."""
    if not (folder / "checkpoint.pt").exists():
        return None
    with reading(folder / "run.json", "the record of the run in that folder"):
        record = json.loads((folder / "run.json").read_bytes())
        return {"by_earlier_release": record["schema_version"] < RECORD_VERSION} | record


def restored(record: Config, asked: Config, default: Config, dataset: Paths, *, any_network: bool) -> Config:
    """The ids that make a config continue an earlier release's run. They are none if it asks for another run.

    Args:
        asked: the config that the command asks for. Where it departs from ``default``, that stays.
        any_network: the command names no network.
    """
    recipe = _recipe_of(record)
    is_same_network = recipe["network_def"]["_target_"] == asked["network_def"]["_target_"]
    if recipe["task"] != asked["task"] or not (any_network or is_same_network):
        return {}
    ids = under_changes(recipe, asked, default)
    ids["keep_best"] = False  # Its checkpoint knows no earlier epoch.
    cases = {case["image"]: case for case in load_split(dataset, "train", keep_bad=True)}
    if record["val"] and cases.keys() == {case["image"] for case in (*record["train"], *record["val"])}:
        # Of two patients, one used to be kept for validation. MONAI reads no instructions in a tuple.
        for key, split in (("train#dataset#data", "train"), ("validate#dataset#data", "val")):
            ids[key] = tuple(cases[case["image"]] for case in record[split])
    return ids


def in_todays_form(record: Config, today: Mapping[str, Any]) -> Config:
    """A record whose config differs from that of ``today`` only in what the run learns, and not in its plumbing."""
    if record["schema_version"] >= RECORD_VERSION:
        return record
    config = today["config"] | _recipe_of(record) | {key: record["config"][key] for key in ("seed", "finetune")}
    if record["schema_version"] > 1:
        config["train"] = config["train"] | {"preprocessing": record["config"]["train"]["preprocessing"]}
    return record | {"config": config}


def _recipe_of(record: Config) -> Config:
    config = migrate_config(record["config"], Bundle(ROOT).config("train.json"))
    return needed_by(config, _RECIPE) | {key: config[key] for key in ("learning_rate", "optimizer")}
