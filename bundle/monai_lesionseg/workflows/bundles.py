"""Write a complete bundle: for shipped weights, and at the end of a training run."""

import copy
import json
import shutil
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any

from monai.bundle import ConfigParser
from monai.transforms import Compose

from monai_lesionseg.errors import InputError
from monai_lesionseg.io.files import PathLike, write_bytes, write_json
from monai_lesionseg.io.weights import State, read_fitting_weights, save_tensors
from monai_lesionseg.transforms import ToWorkingGridd
from monai_lesionseg.workflows.configs import ROOT, Bundle, Config, needed_by, resolve
from monai_lesionseg.workflows.likeness import keep_likeness, likeness_beside
from monai_lesionseg.workflows.segmenter import Model

_MARK = "generated_by"
_WITHOUT_MODEL = ("evaluate.json", "multi_gpu_train.json")  # These configs are the same in every bundle.


def is_generated(folder: Path) -> bool:
    """Whether a folder is a bundle that this module wrote, as opposed to the root bundle or anything else."""
    try:
        return json.loads((folder / "configs/metadata.json").read_bytes()).get(_MARK) == "lesionseg"
    except OSError, ValueError:
        return False


def require_empty(folder: Path) -> None:
    if folder.exists() and (not folder.is_dir() or any(folder.iterdir())):
        raise InputError(f"{folder}: it exists and is not empty. Choose another output folder.")


def bundle_configs(training: Mapping[str, Any]) -> dict[str, Config]:
    """The configs of a bundle, by file name, that predicts as a training config has taught its network to."""
    own = training["train"]["preprocessing"]
    if own not in ("@preprocessing", {"_target_": "Compose", "transforms": ["@preprocessing"]}):
        # Steps were added for training, so prediction needs them too.
        name = f"preprocessing_{sum(key.startswith('preprocessing') for key in training)}"
        own = json.loads(json.dumps(own).replace('"@preprocessing"', f'"@{name}"'))
        training = {**training, name: training["preprocessing"], "preprocessing": own}
    root = Bundle(ROOT)
    inference = root.config() | needed_by(training, ["model"])
    return {
        "inference.json": inference,
        "train.json": root.config("train.json") | needed_by(training, ["model", "augmentation", "crop_size", "loss"]),
        "metadata.json": metadata_of(inference, root.config("metadata.json")) | {_MARK: "lesionseg"},
        **{name: root.config(name) for name in _WITHOUT_MODEL},
    }


def write_bundle(folder: Path, configs: Mapping[str, Config], state: State, *, card: str, licence: str) -> None:
    for name, config in configs.items():
        write_json(folder / "configs" / name, config)
    write_bytes(folder / "configs/logging.conf", (ROOT / "configs/logging.conf").read_bytes())
    write_bytes(folder / "docs/README.md", card.encode())
    write_bytes(folder / "LICENSE", licence.encode())
    save_tensors(folder / "models/model.pt", state)


def write_shipped_bundle(output: PathLike, task: str | None = None, network: str | None = None) -> Path:
    """Write the bundle of a shipped task and network into an empty folder."""
    folder, bundle = Path(output), Bundle.choose(task, network)
    require_empty(folder)
    model = resolve(bundle.open(), "model")
    card, licence = ((ROOT / "models" / model.task / name).read_text("utf-8") for name in ("README.md", "LICENSE"))
    state = read_fitting_weights(model.network, model.weights)
    write_bundle(folder, bundle_configs(bundle.config("train.json")), state, card=card, licence=licence)
    keep_likeness(likeness_beside(model.weights), folder)
    return folder


def upgrade_bundle(folder: Path) -> str:
    """Rewrite a bundle's configs in today's form, for MONAI Label and ``monai.bundle``, which read them as they are."""
    bundle = Bundle.choose(bundle=folder)
    inference, training = bundle.config(), bundle.config("train.json")
    stored = [json.loads((folder / "configs" / name).read_bytes()) for name in ("inference.json", "train.json")]
    if stored == [inference, training]:
        return f"{folder}: it is up to date."
    originals = folder / ("configs-0.1.0" if "nested" in stored[0] else "configs-before-upgrade")
    if not originals.exists():
        shutil.copytree(folder / "configs", originals)
    configs = {
        **{name: Bundle(ROOT).config(name) for name in _WITHOUT_MODEL},
        "metadata.json": metadata_of(inference, bundle.config("metadata.json")),
        "inference.json": inference,
        "train.json": training,  # This one is last, since it marks the end.
    }
    for name, config in configs.items():
        write_json(folder / "configs" / name, config)
    return f"{folder}: its configs are upgraded. The earlier ones are in {originals}."


def working_grid_of(model: Model) -> ToWorkingGridd | None:
    """The step that makes the network's channels, wherever in the preprocessing it stands."""
    return next((step for step in steps_of(model.preprocessing) if isinstance(step, ToWorkingGridd)), None)


def steps_of(transform: Any) -> list[Any]:
    return list(Compose([transform]).flatten().transforms)


def metadata_of(inference: Config, metadata: Config) -> Config:
    """Metadata that describes a config's model. MONAI Label takes its labels from the first output, the mask."""
    model: Model = resolve(ConfigParser(copy.deepcopy(inference)), "model")
    (channels, *size), grid = model.input_shape, working_grid_of(model)

    def tensor(kind: str, dtype: str, count: int, meanings: Iterable[tuple[object, str]]) -> Config:
        facts = {"type": "image", "format": kind, "modality": model.modalities[0], "num_channels": count}
        facts |= {"spatial_shape": size, "dtype": dtype, "value_range": [], "is_patch_data": False}
        return facts | {"channel_def": {str(n): meaning for n, meaning in meanings}}

    inputs = ["slice below", "image", "slice above"] if grid and grid.context_mm else ["image"] * channels
    inputs = names if len(names := inference.get("channel_names", ())) == channels else inputs
    outputs = {
        "mask": tensor("segmentation", "uint8", 1, [(0, "background"), *model.labels.items()]),
        "pred": tensor("classes", "float32", len(model.regions.names), enumerate(model.regions.names)),
    }
    description = f"Segmentation of {', '.join(model.labels.values())} in a {model.subject}"
    return metadata | {
        "task": description,
        "description": description,
        "network": inference["network_def"]["_target_"],
        "network_data_format": {
            "inputs": {"image": tensor("magnitude", "float32", channels, enumerate(inputs))},
            "outputs": outputs,
        },
    }
