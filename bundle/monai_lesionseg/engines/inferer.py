"""The inferers."""

import functools
import threading
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from contextvars import ContextVar
from typing import Any, cast

import numpy as np
import torch
from monai.data import MetaTensor
from monai.inferers import Inferer, sliding_window_inference
from torch import nn

from monai_lesionseg.choices import RUNTIMES
from monai_lesionseg.engines.runtime import CompiledNetwork
from monai_lesionseg.fingerprint import fingerprint

type Predictor = Callable[[torch.Tensor], torch.Tensor]

_COMPILING = threading.Lock()  # torch.export cannot run in two threads at once.
_KEY_OF = ContextVar[Callable[..., str]]("key_of", default=fingerprint)


@contextmanager
def unchanging_networks() -> Iterator[None]:
    """Promise that no network changes within, so that each is compared with its compiled form only once.

    The comparison takes longer than the network does for one picture.
    """
    with _KEY_OF.set(functools.cache(fingerprint)):
        yield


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
        search_step: first run only every nth slice of a volume, and then the others only next to one that shows a
            region. This suits regions that lie within one piece of many slices, as the lungs are.
    """

    def __init__(
        self,
        roi_size: Sequence[int],
        runtime: str = "auto",
        overlap: float = 0.25,
        batch_size: int = 32,
        search_step: int = 1,
    ) -> None:
        if runtime not in RUNTIMES:
            raise ValueError(f"runtime must be one of {RUNTIMES}, got {runtime!r}.")
        self.roi_size, self.runtime, self.overlap, self.batch_size = tuple(roi_size), runtime, overlap, batch_size
        self.search_step = search_step
        self._compiled: dict[str, CompiledNetwork] = {}

    def __call__(self, inputs: torch.Tensor, network: Any, *args: Any, **kwargs: Any) -> torch.Tensor:
        predictor = self._predictor(network, (inputs.shape[1], *self.roi_size), inputs.device)
        slices = inputs.as_subclass(torch.Tensor).transpose(1, 2).flatten(0, 1)
        numbers = np.arange(len(slices)).reshape(len(inputs), -1)
        sampled = np.unique([*range(0, numbers.shape[1], self.search_step), numbers.shape[1] - 1])
        logits = self._run(slices, numbers[:, sampled].ravel(), predictor, None)
        if len(sampled) < numbers.shape[1]:
            for own in numbers:
                self._fill_gaps(slices, own[sampled], predictor, logits)
        logits = logits.unflatten(0, (len(inputs), -1)).transpose(1, 2)
        return MetaTensor(logits, inputs.affine) if isinstance(inputs, MetaTensor) else logits

    def _fill_gaps(self, slices: torch.Tensor, done: np.ndarray, predictor: Predictor, logits: torch.Tensor) -> None:
        """Give logits to the slices of one volume between those that are ``done``."""
        found = (logits[done].amax(dim=(1, 2, 3)) > 0).cpu().numpy()
        wanted: list[int] = []
        for start, stop, is_near in zip(done[:-1], done[1:], found[:-1] | found[1:] | ~found.any(), strict=True):
            if is_near:
                wanted += range(start + 1, stop)
            else:
                logits[start + 1 : stop] = logits[start]
        self._run(slices, np.array(wanted), predictor, logits)

    def _run(
        self, slices: torch.Tensor, numbers: np.ndarray, predictor: Predictor, logits: torch.Tensor | None
    ) -> torch.Tensor:
        """Put the logits of some slices into a tensor for all of them, which is made if there is none yet."""
        for start in range(0, len(numbers), self.batch_size):
            batch = numbers[start : start + self.batch_size].tolist()
            part = self._tiled(torch.stack([slices[n] for n in batch]).float(), predictor).clamp_(-1000, 1000)
            if logits is None:
                logits = part.new_empty((len(slices), *part.shape[1:]), dtype=torch.half)
            for n, own in zip(batch, part, strict=True):
                logits[n] = own
        return cast("torch.Tensor", logits)

    def _tiled(self, slices: torch.Tensor, predictor: Predictor) -> Any:
        if slices.shape[2:] == self.roi_size:
            return predictor(slices)
        return sliding_window_inference(slices, self.roi_size, self.batch_size, predictor, self.overlap, "gaussian")

    def _predictor(self, network: nn.Module, shape: Sequence[int], device: torch.device) -> Predictor:
        if device.type != "cpu":
            return network
        if self.runtime == "torch":  # Small batches stay in the processor's cache.
            return lambda slices: torch.cat([network(few) for few in slices.split(4)])
        with _COMPILING:
            if (key := _KEY_OF.get()(network, shape)) not in self._compiled:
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
