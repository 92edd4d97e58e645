"""The inferers."""

import threading
from collections.abc import Callable, Sequence
from typing import Any

import torch
from monai.data import MetaTensor
from monai.inferers import Inferer, sliding_window_inference
from torch import nn

from monai_lesionseg.choices import RUNTIMES
from monai_lesionseg.engines.runtime import CompiledNetwork
from monai_lesionseg.fingerprint import fingerprint

_COMPILING = threading.Lock()  # torch.export cannot run in two threads at once.


class TrainingInferer(Inferer):
    """Run the network on a batch, with ``bf16`` in bfloat16. MONAI's ``amp`` is float16, and covers only CUDA."""

    def __init__(self, *, bf16: bool) -> None:
        self.bf16 = bf16

    def __call__(self, inputs: torch.Tensor, network: Any, *args: Any, **kwargs: Any) -> torch.Tensor:
        if not self.bf16:
            return network(inputs)
        with torch.autocast(inputs.device.type, torch.bfloat16):
            return network(inputs)


class SliceWindowInferer(Inferer):
    """Run a 2D network over each slice of ``(B, C, slices, H, W)``, and give the logits in half precision.

    A slice larger than the window is tiled, and the tiles are blended with Gaussian weights.

    Args:
        roi_size: rows and columns of the window.
        runtime: on a CPU, ``"auto"`` is OpenVINO in the fastest precision that the processor has, ``"f32"`` is
            OpenVINO in single precision, and ``"torch"`` is eager torch. Other devices always use torch.
        overlap: the share of a tile that the next one covers again.
        batch_size: how many slices or tiles are in flight.
    """

    def __init__(
        self, roi_size: Sequence[int], runtime: str = "auto", overlap: float = 0.25, batch_size: int = 32
    ) -> None:
        if runtime not in RUNTIMES:
            raise ValueError(f"runtime must be one of {RUNTIMES}, got {runtime!r}.")
        self.roi_size, self.runtime, self.overlap, self.batch_size = tuple(roi_size), runtime, overlap, batch_size
        self._compiled: dict[str, CompiledNetwork] = {}

    def __call__(self, inputs: torch.Tensor, network: Any, *args: Any, **kwargs: Any) -> torch.Tensor:
        predictor = self._predictor(network, (inputs.shape[1], *self.roi_size), inputs.device)
        slices = inputs.as_subclass(torch.Tensor).transpose(1, 2).flatten(0, 1)
        logits = torch.empty(0)
        for start in range(0, len(slices), self.batch_size):
            part = self._tiled(slices[start : start + self.batch_size].float(), predictor)
            if start == 0:
                logits = part.new_empty((len(slices), *part.shape[1:]), dtype=torch.half)
            logits[start : start + len(part)] = part.clamp_(-1000, 1000)
        logits = logits.unflatten(0, (len(inputs), -1)).transpose(1, 2)
        return MetaTensor(logits, inputs.affine) if isinstance(inputs, MetaTensor) else logits

    def _tiled(self, slices: torch.Tensor, predictor: Callable[[torch.Tensor], torch.Tensor]) -> Any:
        if slices.shape[2:] == self.roi_size:
            return predictor(slices)
        return sliding_window_inference(slices, self.roi_size, self.batch_size, predictor, self.overlap, "gaussian")

    def _predictor(
        self, network: nn.Module, shape: Sequence[int], device: torch.device
    ) -> Callable[[torch.Tensor], torch.Tensor]:
        if device.type != "cpu":
            return network
        if self.runtime == "torch":  # Small batches stay in the processor's cache.
            return lambda slices: torch.cat([network(few) for few in slices.split(4)])
        with _COMPILING:
            if (key := fingerprint(network, shape)) not in self._compiled:
                self._compiled = {key: CompiledNetwork(network, shape, key, self.runtime)}
            return self._compiled[key]


class EnsembleInferer(Inferer):
    """Run each member on each mirror image, and join their logits along the channels.

    Args:
        inferer: runs the network that this is called with.
        partners: further networks, each with an inferer of its own.
        flips: the sets of axes along which to mirror the images as well.
    """

    def __init__(
        self, inferer: Inferer, partners: Sequence[tuple[Inferer, nn.Module]], flips: Sequence[Sequence[int]]
    ) -> None:
        self.inferer, self.partners, self.flips = inferer, partners, flips

    def __call__(self, inputs: torch.Tensor, network: Any, *args: Any, **kwargs: Any) -> torch.Tensor:
        members = []
        for inferer, member in ((self.inferer, network), *self.partners):
            members.append(inferer(inputs, member))
            members += [inferer(inputs.flip(tuple(axes)), member).flip(axes) for axes in self.flips]
        return torch.cat(members, dim=1)
