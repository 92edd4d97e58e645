"""``train --teacher``: fine-tune a pretrained teacher, and then train a network that learns from it.

Both stages are ordinary runs of ``train.json``, each under an overlay in ``configs/distillation``.
"""

import importlib.util
import json
import logging
import math
import re
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import torch
from torch import nn

from monai_lesionseg.errors import InputError, reading
from monai_lesionseg.io.files import PathLike, Paths
from monai_lesionseg.io.weights import load_weights
from monai_lesionseg.root import ROOT
from monai_lesionseg.workflows.configs import Bundle, resolve
from monai_lesionseg.workflows.segmenter import Model
from monai_lesionseg.workflows.training import train

logger = logging.getLogger(__name__)

TEACHER, STUDENT = (ROOT / f"configs/distillation/{stage}.json" for stage in ("teacher", "student"))
_TEACHER_EPOCH_SHARE = 1 / 3
_DROP_PATH = 0.1  # How often training skips a block, so that a small data set is not learned by heart.
_ARCHITECTURE = (
    "hidden_size", "num_hidden_layers", "num_attention_heads", "mlp_ratio", "hidden_act", "layer_norm_eps",
    "image_size", "patch_size", "qkv_bias", "use_swiglu_ffn",
)  # fmt: skip


def distil(
    dataset: Paths,
    output: PathLike,
    *,
    teacher: PathLike,
    epochs: int | None = None,
    overlays: Sequence[PathLike] = (),
    settings: Sequence[str] = (),
    **options: Any,
) -> Path:
    """Train a network with a teacher, as ``lesionseg train --teacher`` does, and give the folder of its bundle.

    Args:
        teacher: a DINOv2 model's name on the Hugging Face hub or its folder, which is first fine-tuned in
            ``output/teacher``. Or else the folder of such a run, whose teacher is used as it is.
        options: those of :func:`train`, as are the other arguments.
    """
    if importlib.util.find_spec("transformers") is None:
        raise InputError('--teacher needs transformers. Install lesionseg with pip install ".[teacher]".')
    if not (tuned := _fine_tuned_in(Path(teacher))):
        own = json.loads(TEACHER.read_bytes())
        shared = [setting for setting in settings if re.split("[#:=]", setting)[0] not in own]
        logger.info("Fine-tuning the teacher %s", teacher)
        tuned = train(
            dataset,
            Path(output) / "teacher",
            epochs=epochs and math.ceil(epochs * _TEACHER_EPOCH_SHARE),
            overlays=[*overlays, TEACHER],
            settings=[*teacher_settings(teacher), *shared],
            **options,
        )
    logger.info("Learning from the teacher in %s", tuned)
    settings = [f"teacher={tuned.resolve()}", *settings]
    return train(dataset, output, epochs=epochs, overlays=[STUDENT, *overlays], settings=settings, **options)


def teacher_settings(pretrained: PathLike) -> list[str]:
    """The settings that complete the teacher's overlay for a DINOv2 model."""
    folder = _folder_of(pretrained)
    with reading(pretrained, "a pretrained model"):
        config = json.loads((folder / "config.json").read_bytes())
    if config.get("model_type") != "dinov2":
        raise InputError(f"{pretrained}: it is no DINOv2 model. Give one such as facebook/dinov2-small.")
    backbone = json.dumps({key: config[key] for key in _ARCHITECTURE if key in config} | {"drop_path_rate": _DROP_PATH})
    return [f"pretrained={folder}", f"network_def#backbone={backbone}"]


def load_teacher(bundle: str, student: Model, device: str | torch.device) -> nn.Module:
    """The network of a fine-tuned teacher's bundle, which must take the student's images and give its regions."""
    teacher: Model = resolve(Bundle.choose(bundle=bundle).open(), "model")
    own, wanted = ((model.regions.names, model.input_shape[0], model.window) for model in (teacher, student))
    if own != wanted:
        raise InputError(
            f"{bundle}: this teacher's regions, channels and window are {own}, and the network's are {wanted}. "
            "Give the pretrained model instead, so that it is fine-tuned for this task."
        )
    return load_weights(teacher.network.to(memory_format=torch.channels_last), teacher.weights, device)


def _fine_tuned_in(folder: Path) -> Path | None:
    """The teacher's bundle, if the folder is that of a student's run, of a teacher's run, or the bundle itself."""
    for bundle in (folder / "teacher/bundle", folder / "bundle", folder):
        if (bundle / "models/model.pt").is_file():
            if not Bundle.choose(bundle=bundle).config()["network_def"]["_target_"].endswith(".Teacher"):
                raise InputError(f"{folder}: it holds a trained network, but no teacher. Give a run that had one.")
            return bundle
    return None


def _folder_of(pretrained: PathLike) -> Path:
    """A model's folder. This is the only place where lesionseg downloads anything."""
    if Path(pretrained).exists():
        return Path(pretrained).resolve()
    from huggingface_hub import snapshot_download

    with reading(pretrained, "a folder, or a model on the Hugging Face hub"):
        return Path(snapshot_download(str(pretrained), allow_patterns=["*.json", "*.safetensors"]))
