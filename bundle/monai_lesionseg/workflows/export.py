"""Export a network for devices without Python."""

import io
import json
import warnings
from pathlib import Path
from typing import Any

import torch
from torch import nn

from monai_lesionseg import __version__
from monai_lesionseg.engines.runtime import run_onnx
from monai_lesionseg.errors import InputError
from monai_lesionseg.io.files import PathLike, write_bytes
from monai_lesionseg.workflows.bundles import steps_of, working_grid_of
from monai_lesionseg.workflows.segmenter import Segmenter

_TOLERANCE = 0.002  # In probability.
_FREE_BATCH = ({0: torch.export.Dim("batch")},)


def export(
    output: PathLike, *, task: str | None = None, network: str | None = None, bundle: PathLike | None = None
) -> Path:
    """Write the network with a free batch size, after checking the file against torch.

    The name chooses the format: ``.onnx``, ``.pt2`` for ``torch.export``, or ``.ts`` for TorchScript.
    The file's metadata ``lesionseg.json`` states how to make the input and read the output.
    """
    path = Path(output)
    encoders = {".onnx": _to_onnx, ".pt2": _to_exported_program, ".ts": _to_torchscript}
    if path.suffix not in encoders:
        raise InputError(f"{path}: end the name in .onnx, in .pt2 for torch.export, or in .ts for TorchScript.")
    if path.exists():
        raise InputError(f"{path}: it exists. Remove it, or choose another name.")
    segmenter = Segmenter(task=task, network=network, bundle=bundle, device="cpu")
    model, net, grid = segmenter.model, segmenter.network, working_grid_of(segmenter.model)
    facts: dict[str, Any] = {"modalities": model.modalities, "channels": model.input_shape[0]}
    facts |= {"roi_size": model.input_shape[1:], "regions": model.regions.names, "within": model.regions.within}
    facts |= {"nested": model.regions.is_nested, **segmenter.made_by, "version": __version__}
    facts |= {"grid_size": grid and grid.size, "steps": [type(step).__name__ for step in steps_of(model.preprocessing)]}
    facts |= {key: getattr(grid, key, None) for key in ("window", "crop_to_body", "context_mm")}
    metadata = json.dumps(facts | _instructions(facts), indent=1)

    probe = torch.rand(3, facts["channels"], *facts["roi_size"], generator=torch.Generator().manual_seed(0))
    with torch.no_grad(), warnings.catch_warnings():
        warnings.simplefilter("ignore")  # The exporters warn of their own internals; the check below decides.
        content, logits = encoders[path.suffix](net, probe, metadata)
        difference = float((logits.sigmoid() - net(probe).sigmoid()).abs().max())
    if not difference < _TOLERANCE:
        raise InputError(
            f"{path}: the exported network differs from torch's by {difference:.2g}, so it was not written."
        )
    write_bytes(path, content)
    return path


def _instructions(facts: dict[str, Any]) -> dict[str, str]:
    grid, size = facts["grid_size"], "{} rows by {} columns"
    resize = f"Resize to {size.format(*grid)}, bilinear with antialiasing. " if grid else ""
    tile = "" if grid == facts["roi_size"] else f"Cut into tiles of {size.format(*facts['roi_size'])}. "
    take = (
        "Take axial slices, with rows from front to back and columns from the patient's right to left. "
        if "CT" in facts["modalities"]
        else f"Take the picture as a viewer shows it, {'in RGB' if facts['channels'] == 3 else 'in grey'}. "
    )
    window = "{} to {}".format(*facts["window"]) if facts["window"] else "the image's 0.5th to 99.5th percentile"
    crop = "Crop all slices to the box around the body. " if facts["crop_to_body"] else ""
    channels = "A grey image fills every channel. "
    if facts["context_mm"]:
        channels = (
            f"The channels are the slices n below, at and n above each slice, where n is {facts['context_mm']} mm over "
            "the step between slices, rounded, and at least 1. The first and last slices stand in for those beyond. "
        )
    rule = "its logit is above 0, is the highest of its siblings', and the pixel is in the region that it is `within`"
    if len(facts["steps"]) > 2:
        channels += "The bundle's config has further `steps`, which must be done in their order too. "
    return {
        "preprocessing": (
            f"{take}{crop}Clip the values (HU for a CT) to {window}, and scale that range to 0..1. {resize}{tile}"
            f"{channels}The input is float32 (batch, channels, rows, columns)."
        ),
        "postprocessing": f"Resize the logits back, bilinear. A pixel belongs to one of the regions where {rule}.",
    }


def _to_exported_program(network: nn.Module, probe: torch.Tensor, metadata: str) -> tuple[bytes, torch.Tensor]:
    program, buffer = torch.export.export(network, (probe[:2].clone(),), dynamic_shapes=_FREE_BATCH), io.BytesIO()
    for node in program.graph.nodes:
        node.meta.pop("stack_trace", None)  # It holds the paths of this machine.
    torch.export.save(program, buffer, extra_files={"lesionseg.json": metadata})
    return buffer.getvalue(), torch.export.load(io.BytesIO(buffer.getvalue())).module()(probe)


def _to_torchscript(network: nn.Module, probe: torch.Tensor, metadata: str) -> tuple[bytes, torch.Tensor]:
    buffer = io.BytesIO()
    torch.jit.save(torch.jit.script(network), buffer, _extra_files={"lesionseg.json": metadata})
    return buffer.getvalue(), torch.jit.load(io.BytesIO(buffer.getvalue()))(probe)


def _to_onnx(network: nn.Module, probe: torch.Tensor, metadata: str) -> tuple[bytes, torch.Tensor]:
    try:
        import onnxscript  # noqa: F401
    except ModuleNotFoundError as error:
        raise InputError('ONNX export needs onnxscript. Install lesionseg with pip install ".[onnx]".') from error
    program: Any = torch.onnx.export(
        network, (probe[:2],), input_names=["image"], output_names=["logits"], dynamic_shapes=_FREE_BATCH, verbose=False
    )
    model = program.model_proto
    for node in model.graph.node:
        del node.metadata_props[:]  # Stack traces, with the paths of this machine.
    model.metadata_props.add(key="lesionseg.json", value=metadata)
    content = model.SerializeToString()
    return content, run_onnx(content, probe)
