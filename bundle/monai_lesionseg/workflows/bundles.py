"""Write a complete bundle: for shipped weights, and at the end of a training run."""

import json
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from monai.bundle import ConfigParser

from monai_lesionseg.errors import InputError
from monai_lesionseg.io.files import PathLike, write_bytes, write_json
from monai_lesionseg.io.weights import State, read_fitting_weights, save_tensors
from monai_lesionseg.workflows.configs import MODEL_IDS, ROOT, Bundle

_CONFIGS = ("train.json", "inference.json", "evaluate.json", "multi_gpu_train.json")
_MARK = "generated_by"


def is_generated(folder: Path) -> bool:
    """Whether a folder is a bundle that this module wrote, as opposed to the root bundle or anything else."""
    try:
        return json.loads((folder / "configs/metadata.json").read_bytes()).get(_MARK) == "lesionseg"
    except OSError, ValueError:
        return False


def require_empty(folder: Path) -> None:
    if folder.exists() and (not folder.is_dir() or any(folder.iterdir())):
        raise InputError(f"{folder}: it exists and is not empty. Choose another output folder.")


def write_bundle(folder: Path, config: Mapping[str, Any], state: State, *, card: str, licence: str) -> None:
    """Write the root configs with the model that ``config`` describes merged in, beside its weights."""
    model = {key: config[key] for key in MODEL_IDS if key in config}
    root = Bundle(ROOT)
    write_json(folder / "configs/metadata.json", _metadata(root.config("metadata.json"), ConfigParser(dict(config))))
    for name in _CONFIGS:
        template = root.config(name)
        write_json(folder / "configs" / name, {key: model.get(key, value) for key, value in template.items()})
    write_bytes(folder / "configs/logging.conf", (ROOT / "configs/logging.conf").read_bytes())
    write_bytes(folder / "docs/README.md", card.encode())
    write_bytes(folder / "LICENSE", licence.encode())
    save_tensors(folder / "models/model.pt", state)


def write_shipped_bundle(output: PathLike, task: str | None = None, network: str | None = None) -> Path:
    """Write the bundle of a shipped task and network into an empty folder."""
    folder, bundle = Path(output), Bundle.choose(task, network)
    require_empty(folder)
    parser = bundle.open("inference.json")
    state = read_fitting_weights(parser.get_parsed_content("network_def"), parser.get_parsed_content("weights"))
    card, licence = (
        (ROOT / "models" / parser["task"] / name).read_text(encoding="utf-8") for name in ("README.md", "LICENSE")
    )
    write_bundle(folder, bundle.config("train.json"), state, card=card, licence=licence)
    return folder


def _metadata(metadata: dict[str, Any], parser: ConfigParser) -> dict[str, Any]:
    labels, regions, channels, size = map(parser.get_parsed_content, ("labels", "regions", "channels", "roi_size"))
    image, pred = metadata["network_data_format"]["inputs"]["image"], metadata["network_data_format"]["outputs"]["pred"]
    has_context = parser.get_parsed_content("to_grid").context_mm
    inputs = ["slice below", "image", "slice above"] if has_context else ["image"] * channels
    names = {"0": "background", **labels}
    metadata["task"] = metadata["description"] = (
        f"Segmentation of {', '.join(labels.values())} in a {parser['subject']}"
    )
    image |= {
        "modality": parser["modalities"][0],
        "num_channels": channels,
        "spatial_shape": size,
        "channel_def": {str(n): name for n, name in enumerate(inputs)},
    }
    pred |= {"num_channels": len(regions), "spatial_shape": size, "channel_def": names, "logits": list(regions)}
    return metadata | {"network": parser["network_def#_target_"], _MARK: "lesionseg"}
