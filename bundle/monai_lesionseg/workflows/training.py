"""``prepare`` and ``train``: fronts to the data sets and to ``train.json``."""

import copy
from collections import Counter
from collections.abc import Mapping, Sequence
from pathlib import Path
from types import MappingProxyType
from typing import Any

from monai.bundle import ConfigParser

from monai_lesionseg.choices import ALL_NETWORKS, RECIPES, TASKS
from monai_lesionseg.datasets import encode_datalist, read_cases
from monai_lesionseg.engines.distributed import is_torchrun
from monai_lesionseg.errors import InputError
from monai_lesionseg.io.files import PathLike, Paths, as_paths, write_bytes
from monai_lesionseg.workflows.configs import ROOT, Bundle, Config, resolve, under_changes
from monai_lesionseg.workflows.overrides import override
from monai_lesionseg.workflows.planning import make_plan, needs_plan, own_regions
from monai_lesionseg.workflows.released_runs import read_record, restored
from monai_lesionseg.workflows.training_run import parser_of_monai_bundle

_NAME_THE_TASK = ("task", "regions", "finetune")
_ADAPT = {"_target_": f"{__name__}.adapt_under_monai_bundle"}


def prepare(dataset: Paths, output: PathLike) -> str:
    """Write the cases of one or more data sets as a datalist, and say how they are split."""
    cases, path = read_cases(dataset), Path(output)
    datalist = encode_datalist(cases)
    if path.exists() and path.read_bytes() != datalist:
        raise InputError(f"{path}: it exists and differs, so it is kept. Remove it, or choose another name.")
    write_bytes(path, datalist)
    splits, patients = Counter(case.split for case in cases), {(case.split, case.patient) for case in cases}
    return "\n".join(
        f"{split}: {count} cases of {sum(own == split for own, _ in patients)} patients"
        for split, count in splits.items()
    )


def train(
    dataset: Paths,
    output: PathLike,
    *,
    task: str | None = None,
    network: str | None = None,
    bundle: PathLike | None = None,
    recipe: str | None = None,
    device: str = "auto",
    epochs: int | None = None,
    finetune: bool = False,
    own_labels: bool = False,
    tile: bool = False,
    overlays: Sequence[PathLike] = (),
    settings: Sequence[str] = (),
) -> Path:
    """Run ``train.json``, as ``lesionseg train`` does, and give the folder of the trained bundle.

    Without a task, a bundle or fine-tuning, a data set that is not of chest CTs gets settings that are planned from it.

    Args:
        recipe: a paper's. It also trains that paper's network, unless another is named.
        overlays: JSON or YAML files whose ids replace those of the config.
        settings: overrides, each ``ID=VALUE`` with a value or plain text. An id that the config lacks is an error.
    """
    if recipe is not None and recipe not in RECIPES:
        raise InputError(f"{recipe!r}: there is no such recipe. Choose from {', '.join(RECIPES)}.")
    if recipe and not (network or bundle or finetune):
        network = f"{recipe}_paper"
    chosen = Bundle.choose(task, network, bundle, trained=finetune)
    further = [f"recipes/{recipe}.json"] * bool(recipe) + ["multi_gpu_train.json"] * is_torchrun()
    options: Config = {"dataset_dir": as_paths(dataset), "output_dir": Path(output), "device": device}
    options |= {"epochs": epochs, "finetune": finetune}

    def opened(derived: Sequence[PathLike | Config], settings: Sequence[str]) -> ConfigParser:
        own = (Path(path).absolute() for path in overlays)
        parser = chosen.under(*derived, *further, *own).open("train.json", **options)
        if tile:
            parser["grid_size"] = None
        for setting in settings:
            override(parser, setting)
        return parser

    if (record := read_record(Path(output))) and record["by_earlier_release"]:
        parser, default = opened([], settings), chosen.config("train.json")
        parser.update(restored(record, parser.get(), default, dataset, any_network=not (network or bundle)))
    else:
        asked = opened([], [setting for setting in settings if setting.partition("=")[0] in _NAME_THE_TASK]).get()
        parser = opened(_derived(dataset, asked, own_labels=own_labels, may_plan=not (task or bundle)), settings)
    parser.resolve_macro_and_relative_ids()
    parser["training_run#config"] = MappingProxyType(copy.deepcopy(parser.get()))  # MONAI looks into dicts alone.
    if isinstance(steps := parser.get("initialize"), list) and _ADAPT in steps:
        steps.remove(_ADAPT)  # This function has done that step's work.
    for config_id in ("initialize", "training", "finalize"):
        if config_id in parser:
            resolve(parser, config_id)
    return Path(output) / "bundle"


def adapt_under_monai_bundle() -> None:
    """Do for the config that ``monai.bundle`` is running what :func:`train` does before it opens its own.

    It gets the plan for its data set, or the recipe of an earlier release's run. What its user has changed stays.
    """
    parser = parser_of_monai_bundle()
    if (dataset := parser.get_parsed_content("dataset_dir")) is None:
        return
    asked = parser.get()
    if (record := read_record(Path(str(parser.get_parsed_content("output_dir"))))) and record["by_earlier_release"]:
        parser.update(restored(record, asked, _shipped_like(asked), dataset, any_network=False))
    elif "_meta_#generated_by" not in parser:  # A generated bundle has its settings.
        default = Bundle(ROOT).config("train.json")
        for plan in _derived(dataset, asked, own_labels=False, may_plan=True):
            parser.update(under_changes(plan, asked, default))
    parser.parse()


def _shipped_like(config: Config) -> Config:
    """The shipped config with the task and the kind of network that this one has."""
    task = config["task"] if config["task"] in TASKS else None
    shipped = [Bundle.choose(task, network, trained=False).config("train.json") for network in ALL_NETWORKS]
    arguments = config["network_def"].items()
    return max(shipped, key=lambda own: sum(pair in arguments for pair in own["network_def"].items()))


def _derived(dataset: Paths, config: Mapping[str, Any], *, own_labels: bool, may_plan: bool) -> list[Config]:
    """The overlays that come from the data set: a whole plan, its labels alone, or none."""
    if not (may_plan or own_labels):
        return []
    cases = read_cases(dataset, keep_bad=True)
    if may_plan and needs_plan(config, cases, own_labels=own_labels):
        return [make_plan(cases)]
    if not own_labels:
        return []
    files = ["tasks/own_labels.json", *["tasks/own_volumes.json"] * (config["task"] == "ct")]
    return [*map(Bundle(ROOT).config, files), own_regions(cases)]
