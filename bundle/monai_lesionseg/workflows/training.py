"""``prepare`` and ``train``: fronts to the data sets and to ``train.json``."""

import difflib
import inspect
import json
import re
from collections import Counter
from collections.abc import Collection, Sequence
from dataclasses import replace
from pathlib import Path
from pydoc import locate
from typing import Any

from monai.bundle import ConfigComponent, ConfigParser

from monai_lesionseg.datasets import encode_datalist, read_cases
from monai_lesionseg.engines.distributed import is_torchrun
from monai_lesionseg.errors import InputError
from monai_lesionseg.io.files import PathLike, Paths, as_paths, write_bytes
from monai_lesionseg.workflows.configs import ROOT, Bundle, resolve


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
    device: str = "auto",
    epochs: int | None = None,
    finetune: bool = False,
    own_labels: bool = False,
    tile: bool = False,
    settings: Sequence[str] = (),
) -> Path:
    """Run ``train.json``, as ``lesionseg train`` does, and give the folder of the trained bundle.

    Args:
        settings: overrides, each ``ID=VALUE`` with a JSON value or plain text. An id that the config lacks is an error.
    """
    chosen, labels = Bundle.choose(task, network, bundle, trained=finetune), {}
    if own_labels:
        on_ct = "CT" in chosen.config("train.json")["modalities"]
        overlays = ["own_labels.json", *["own_volumes.json"] * on_ct]
        chosen = replace(chosen, overlays=(*chosen.overlays, *(ROOT / "configs/tasks" / name for name in overlays)))
        labels = _labels_of(as_paths(dataset))
    parser = chosen.open(
        "train.json",
        *(["multi_gpu_train.json"] if is_torchrun() else []),
        dataset_dir=as_paths(dataset),
        output_dir=Path(output),
        device=device,
        epochs=epochs,
        finetune=finetune,
        **labels,
    )
    if tile:
        parser["grid_size"] = None
    for setting in settings:
        _override(parser, setting)
    for config_id in ("initialize", "training", "finalize"):
        if config_id in parser:
            resolve(parser, config_id)
    return Path(output) / "bundle"


def _labels_of(dataset: Sequence[Path]) -> dict[str, Any]:
    """The config's ``labels`` and ``regions`` for the names in a data set, numbered from 1 in their own order."""
    pairs = {
        (int(value), name) for case in read_cases(dataset) for mask in case.masks for value, name in mask.labels.items()
    }
    names = list(dict.fromkeys(name for value, name in sorted(pairs) if value))
    # $, @ and # mean things to MONAI.
    if odd := [name for name in names if not re.fullmatch(r"\w[\w .,()/+'-]*", name)]:
        raise InputError(f"{dataset[0]}: the label {odd[0]!r} cannot stand in a config. Name it in letters and digits.")
    return {"labels": {str(n): name for n, name in enumerate(names, 1)}, "regions": {name: [name] for name in names}}


def _override(parser: ConfigParser, setting: str) -> None:
    key, equals, text = setting.partition("=")
    parent, _, name = key.replace("::", "#").rpartition("#")
    component = parser.get(parent) if parent else None
    is_argument = isinstance(component, dict) and name in _arguments_of(component)
    if not equals or not key or not (key in parser or is_argument):
        close = difflib.get_close_matches(key, list(parser.get()), n=1)
        hint = f"Did you mean {close[0]}?" if close and equals else "Write ID=VALUE, with an id of configs/train.json."
        raise InputError(f"{setting!r}: there is no such setting. {hint}")
    try:
        parser[key] = json.loads(text)
    except ValueError:
        parser[key] = text


def _arguments_of(component: dict[str, Any]) -> Collection[str]:
    """What a component takes, which its config need not list."""
    target = locate(ConfigComponent(component).resolve_module_name() or "") if "_target_" in component else None
    return inspect.signature(target).parameters if callable(target) else ()
