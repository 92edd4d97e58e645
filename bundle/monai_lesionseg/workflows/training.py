"""``prepare`` and ``train``: fronts to the data sets and to ``train.json``."""

import copy
import re
from collections import Counter
from collections.abc import Sequence
from pathlib import Path
from types import MappingProxyType
from typing import Any

from monai_lesionseg.choices import RECIPES
from monai_lesionseg.datasets import encode_datalist, read_cases
from monai_lesionseg.engines.distributed import is_torchrun
from monai_lesionseg.errors import InputError
from monai_lesionseg.io.files import PathLike, Paths, as_paths, write_bytes
from monai_lesionseg.workflows.configs import Bundle, resolve
from monai_lesionseg.workflows.overrides import override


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

    Args:
        recipe: a paper's. It also trains that paper's network, unless another is named.
        overlays: JSON or YAML files whose ids replace those of the config.
        settings: overrides, each ``ID=VALUE`` with a value or plain text. An id that the config lacks is an error.
    """
    if recipe is not None and recipe not in RECIPES:
        raise InputError(f"{recipe!r}: there is no such recipe. Choose from {', '.join(RECIPES)}.")
    if recipe and not (network or bundle or finetune):
        network = f"{recipe}_paper"
    chosen, labels = Bundle.choose(task, network, bundle, trained=finetune), {}
    if own_labels:
        on_ct = "CT" in chosen.config("train.json")["modalities"]
        chosen = chosen.under("tasks/own_labels.json", *["tasks/own_volumes.json"] * on_ct)
        labels = _labels_of(as_paths(dataset))
    if recipe:
        chosen = chosen.under(f"recipes/{recipe}.json")
    if is_torchrun():
        chosen = chosen.under("multi_gpu_train.json")
    parser = chosen.under(*(Path(path).absolute() for path in overlays)).open(
        "train.json",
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
        override(parser, setting)
    parser.resolve_macro_and_relative_ids()
    parser["training_run#config"] = MappingProxyType(copy.deepcopy(parser.get()))  # MONAI looks into dicts alone.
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
