"""The inferers."""

import copy
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import torch
from monai.inferers import Inferer, sliding_window_inference
from torch import nn

from monai_lesionseg.choices import RUNTIMES
from monai_lesionseg.engines.runtime import CompiledNetwork, fingerprint
from monai_lesionseg.errors import InputError


class TrainingInferer(Inferer):
    """Run the network on a batch, with ``bf16`` in mixed precision on the CPU. MONAI's ``amp`` covers only CUDA."""

    def __init__(self, *, bf16: bool) -> None:
        self.bf16 = bf16

    def __call__(self, inputs: torch.Tensor, network: Any, *args: Any, **kwargs: Any) -> torch.Tensor:
        with torch.autocast("cpu", torch.bfloat16, enabled=self.bf16):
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
        self.compiled: CompiledNetwork | None = None

    def __call__(self, inputs: torch.Tensor, network: Any, *args: Any, **kwargs: Any) -> torch.Tensor:
        predictor = self._predictor(network, (inputs.shape[1], *self.roi_size), inputs.device)
        slices = inputs.as_subclass(torch.Tensor).transpose(1, 2).flatten(0, 1)
        logits = torch.empty(0)
        for start in range(0, len(slices), self.batch_size):
            part = self._tiled(slices[start : start + self.batch_size].float(), predictor)
            if start == 0:
                logits = part.new_empty((len(slices), *part.shape[1:]), dtype=torch.half)
            logits[start : start + len(part)] = part.clamp_(-1000, 1000)
        return logits.unflatten(0, (len(inputs), -1)).transpose(1, 2)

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
        if self.compiled is None or self.compiled.fingerprint != fingerprint(network, shape):
            self.compiled = CompiledNetwork(network, shape, self.runtime)
        return self.compiled


class EnsembleInferer(Inferer):
    """Run ``inferer`` once for each network and mirror image, and stack the logits along the batch axis.

    Args:
        partners: further networks, each under the key ``network``.
        tta: also run the images mirrored along each set of axes in ``flips``.
    """

    def __init__(
        self, inferer: Inferer, partners: Sequence[Mapping[str, Any]], flips: Sequence[Sequence[int]], *, tta: bool
    ) -> None:
        if tta and not flips:
            raise InputError("These weights were not trained on mirrored images. Leave out --tta.")
        self.inferer, self.flips = inferer, flips if tta else ()
        self.partners = [(copy.copy(inferer), partner["network"].eval()) for partner in partners]

    def __call__(self, inputs: torch.Tensor, network: Any, *args: Any, **kwargs: Any) -> torch.Tensor:
        members = []
        for inferer, member in ((self.inferer, network), *self.partners):
            members.append(inferer(inputs, member))
            members += [inferer(inputs.flip(tuple(axes)), member).flip(axes) for axes in self.flips]
        return torch.cat(members) if len(members) > 1 else members[0]
