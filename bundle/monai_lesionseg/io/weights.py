"""Weight files. They load as tensors alone, and must fit the network exactly."""

import hashlib
import io
from collections.abc import Mapping
from pathlib import Path

import torch
from torch import nn

from monai_lesionseg.errors import InputError, reading
from monai_lesionseg.io.files import PathLike, write_bytes

type State = Mapping[str, torch.Tensor]


def read_weights(path: PathLike) -> State:
    with reading(path, "weights"):
        state = torch.load(path, map_location="cpu", weights_only=True)
    if not isinstance(state, Mapping) or not all(isinstance(value, torch.Tensor) for value in state.values()):
        raise InputError(f"{path}: it is not a plain state dict. From a training run, take bundle/models/model.pt.")
    if not all(value.isfinite().all() for value in state.values()):
        raise InputError(f"{path}: some weights are NaN or infinite. Train again with a lower learning rate.")
    return state


def read_fitting_weights(network: nn.Module, path: PathLike) -> State:
    state, own = read_weights(path), network.state_dict()
    misfits = [k for k in {**own, **state} if k not in own or k not in state or own[k].shape != state[k].shape]
    if misfits:
        raise InputError(
            f"{path}: the weights do not fit the network {type(network).__name__}: {len(misfits)} tensors, such as "
            f"{misfits[0]}, are missing, left over or of another shape. Use the config that they were trained with."
        )
    return state


def load_weights(network: nn.Module, path: PathLike, device: str | torch.device = "cpu") -> nn.Module:
    """``network`` with the weights at ``path``, on ``device``."""
    network.load_state_dict(read_fitting_weights(network, path))
    return network.to(require_device(device))


def require_device(device: str | torch.device) -> torch.device:
    if torch.device(device).type == "cuda" and not torch.cuda.is_available():
        raise InputError(f"{device}: this installation of torch finds no CUDA device. Use --device cpu.")
    return torch.device(device)


def save_tensors(path: Path, content: object) -> None:
    """``torch.save``, atomic, and with the same bytes for the same content whatever the file is called."""
    buffer = io.BytesIO()
    torch.save(content, buffer)
    write_bytes(path, buffer.getvalue())


def sha256_of(path: PathLike) -> str:
    with reading(path, "weights"):
        return hashlib.sha256(Path(path).read_bytes()).hexdigest()
