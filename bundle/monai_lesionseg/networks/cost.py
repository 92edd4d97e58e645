"""What a network costs to store and to run on one image."""

import weakref
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import torch
from torch import nn
from torch.overrides import TorchFunctionMode
from torch.utils.flop_counter import FlopCounterMode


@dataclass(frozen=True)
class Cost:
    """In single precision.

    Attributes:
        gmacs: the billions of multiply-adds in convolutions and matrix products. Papers often call them GFLOPs.
        peak_mb: the weights, plus the most that the input and the layers' outputs take up at one time.
    """

    parameters: int
    size_mb: float
    gmacs: float
    peak_mb: float


def cost_of(network: nn.Module, shape: Sequence[int]) -> Cost:
    """The cost for one input of ``(channels, rows, columns)``. It leaves the network in evaluation mode."""
    weights, device = list(network.state_dict().values()), next(network.parameters()).device
    size = sum(tensor.nbytes for tensor in weights)
    with torch.no_grad(), FlopCounterMode(display=False) as flops, _LiveTensors() as live:
        network.eval()(torch.zeros(1, *shape, device=device))
    parameters = sum(parameter.numel() for parameter in network.parameters())
    return Cost(parameters, size / 1e6, flops.get_total_flops() / 2e9, (size + live.peak) / 1e6)


class _LiveTensors(TorchFunctionMode):
    def __init__(self) -> None:
        super().__init__()
        self.storages: weakref.WeakSet[torch.UntypedStorage] = weakref.WeakSet()
        self.peak = 0

    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        result = func(*args, **kwargs or {})
        if isinstance(result, torch.Tensor):
            self.storages.add(result.untyped_storage())
            self.peak = max(self.peak, sum(storage.nbytes() for storage in self.storages))
        return result
