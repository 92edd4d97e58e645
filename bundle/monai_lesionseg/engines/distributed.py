"""The device of a process, and processes that ``torchrun`` started."""

import atexit
import datetime
import os
from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import distributed

from monai_lesionseg.errors import InputError
from monai_lesionseg.io.weights import require_device


def is_torchrun() -> bool:
    return {"RANK", "LOCAL_RANK", "WORLD_SIZE", "MASTER_ADDR"} <= set(os.environ)


def own_device(device: str | torch.device) -> torch.device:
    """The device that this process is to use. Under ``torchrun``, ``"cuda"`` is a GPU of its own."""
    own = require_device(device)
    if own == torch.device("cuda") and is_torchrun():
        torch.cuda.set_device(own := torch.device("cuda", int(os.environ["LOCAL_RANK"]) % torch.cuda.device_count()))
    return own


def device_has_bf16(device: str | torch.device) -> bool:
    """Whether torch computes in bfloat16 there without emulating it."""
    if require_device(device).type == "cuda":
        return torch.cuda.is_bf16_supported(including_emulation=False)
    return any(has for name, has in torch.cpu.get_capabilities().items() if "bf16" in name)


def join_processes(device: str = "cpu") -> None:
    """Join the other processes, to exchange tensors that lie on ``device``."""
    backend = "nccl" if own_device(device).type == "cuda" else "gloo"
    if not distributed.is_initialized():
        # The others wait while the first process decodes and scores the validation cases.
        distributed.init_process_group(backend, timeout=datetime.timedelta(hours=6))
        atexit.register(_leave_processes)


def _leave_processes() -> None:
    """Stop Gloo's threads. One that lets go of a tensor while Python shuts down aborts the process."""
    if distributed.is_initialized():
        distributed.destroy_process_group()


def own_share[Item](work: Sequence[Item]) -> Sequence[Item]:
    """This process's part of the work, which is all of it outside ``torchrun``."""
    if not is_torchrun():
        return work
    join_processes()
    return work[distributed.get_rank() :: distributed.get_world_size()]


def gather[Item](part: Item) -> list[Item]:
    """Every process's part, in the order of their ranks."""
    if not distributed.is_initialized():
        return [part]
    parts = [part] * distributed.get_world_size()
    distributed.all_gather_object(parts, part)
    return parts


def on_first_process[Outcome](step: Callable[[], Outcome]) -> Outcome:
    """Run a step once for the whole job. Every process gets what it returns, or its error about a file."""
    outcome: Any = None
    if own_share([step]):
        try:
            outcome = step()
        except (InputError, OSError) as error:
            outcome = error
    first = gather(outcome)[0]
    if isinstance(first, InputError | OSError):
        raise first
    return first
