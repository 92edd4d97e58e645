"""The tuned CPU path: a network compiled by OpenVINO, from whichever weights it holds."""

import contextlib
import copy
import functools
import importlib
import io
import os
import sys
import tempfile
import threading
import zipfile
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import nn

from monai_lesionseg.fingerprint import fingerprint
from monai_lesionseg.io.files import write_bytes

_ENTRY = ("model.xml", "model.bin")


@functools.cache
def _openvino() -> Any:
    """OpenVINO reports its use over the network, unless its telemetry package is hidden while it is imported."""
    before = {name: sys.modules[name] for name in {"openvino_telemetry"} & sys.modules.keys()}
    sys.modules["openvino_telemetry"] = None  # type: ignore[assignment]
    try:
        return importlib.import_module("openvino")
    finally:
        sys.modules.pop("openvino_telemetry", None)
        sys.modules.update(before)


@functools.cache
def _core() -> Any:
    return _openvino().Core()


def has_bf16() -> bool:
    return "BF16" in _core().get_property("CPU", "OPTIMIZATION_CAPABILITIES")


def cache_folder() -> Path:
    caches = os.environ.get("XDG_CACHE_HOME") or os.path.expanduser("~/.cache")
    return Path(os.environ.get("LESIONSEG_CACHE") or Path(caches) / "lesionseg")


class CompiledNetwork:
    """A network for ``(N, *shape)`` inputs, which runs one slice on each core at a time.

    Args:
        key: a fingerprint of the network's code and weights, and of the shape.
        precision: ``"f32"``, or ``"auto"`` for bfloat16 where the processor has it.
    """

    def __init__(self, network: nn.Module, shape: Sequence[int], key: str, precision: str = "auto") -> None:
        name = fingerprint(key, torch.__version__, _openvino().__version__)
        graph, weights = _converted(network, shape, cache_folder() / f"{name}.zip")
        self.precision = "bf16" if precision == "auto" and has_bf16() else "f32"
        settings = {
            "PERFORMANCE_HINT": "THROUGHPUT",
            "INFERENCE_PRECISION_HINT": self.precision,
            "INFERENCE_NUM_THREADS": torch.get_num_threads(),
            "NUM_STREAMS": str(torch.get_num_threads()),
            "ENABLE_CPU_PINNING": False,  # Reading and writing run beside it.
        }
        model = _core().compile_model(_core().read_model(graph, weights), "CPU", settings)
        self.output_shape = tuple(model.output().shape)[1:]
        self.queue, self.lock = _openvino().AsyncInferQueue(model), threading.Lock()

    def __call__(self, slices: torch.Tensor) -> torch.Tensor:
        logits = np.empty((len(slices), *self.output_shape), np.float32)
        with self.lock:  # A server may ask from several threads.
            for image, target in zip(slices.contiguous().numpy(), logits, strict=True):
                # The request writes in place. A callback that copied would have to wait for Python's lock.
                request = self.queue[self.queue.get_idle_request_id()]
                request.set_output_tensor(_openvino().Tensor(target[None], shared_memory=True))
                self.queue.start_async(image[None], share_inputs=True)
            self.queue.wait_all()
        return torch.from_numpy(logits)


def _converted(network: nn.Module, shape: Sequence[int], cached: Path) -> tuple[bytes, bytes]:
    """OpenVINO's graph and weights. They suit any processor, so machines can share a cache."""
    # A missing or damaged entry is made again; the archive's checksums tell.
    with contextlib.suppress(OSError, KeyError, zipfile.BadZipFile), zipfile.ZipFile(cached) as archive:
        return archive.read(_ENTRY[0]), archive.read(_ENTRY[1])

    ov = _openvino()  # Exporting puts fake tensors into a network for a while, so it gets a copy.
    model = ov.convert_model(
        torch.export.export(copy.deepcopy(network), (torch.zeros(1, *shape),)), input=[[1, *shape]]
    )
    with tempfile.TemporaryDirectory() as folder:
        ov.save_model(model, Path(folder) / _ENTRY[0], compress_to_fp16=False)
        graph, weights = ((Path(folder) / name).read_bytes() for name in _ENTRY)
    entry = io.BytesIO()
    with zipfile.ZipFile(entry, "w") as archive:
        archive.writestr(_ENTRY[0], graph)
        archive.writestr(_ENTRY[1], weights)
    with contextlib.suppress(OSError):  # Without a writable cache, each process converts for itself.
        write_bytes(cached, entry.getvalue())
    return graph, weights


def run_onnx(model: bytes, inputs: torch.Tensor) -> torch.Tensor:
    """The output of an ONNX model, in single precision."""
    compiled = _core().compile_model(_core().read_model(model), "CPU", {"INFERENCE_PRECISION_HINT": "f32"})
    return torch.from_numpy(compiled(inputs.numpy())[0])
