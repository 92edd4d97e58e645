"""``explain``: Grad-CAM at levels 3, 4 and 5, as in MS-DCANet's Figure 9."""

from pathlib import Path
from typing import Any

import numpy as np
import torch
from monai.visualize import GradCAM
from torch import nn

from monai_lesionseg.errors import InputError, user_errors
from monai_lesionseg.io.files import PathLike
from monai_lesionseg.networks import MSDCANet, MSLUnet
from monai_lesionseg.reports.plots import draw_outline, sheet
from monai_lesionseg.studies.outcome import Study, StudyFolder
from monai_lesionseg.transforms.tensors import Data
from monai_lesionseg.workflows.bundles import working_grid_of
from monai_lesionseg.workflows.segmenter import Segmenter

LEVELS = (3, 4, 5)


class RegionScores(nn.Module):
    """A number for each region, as Grad-CAM needs: its logits, summed over where the network sees it."""

    def __init__(self, network: nn.Module) -> None:
        super().__init__()
        self.network = network

    def forward(self, image: torch.Tensor) -> torch.Tensor:
        logits = self.network(image)
        return (logits * logits.detach().sigmoid()).sum(dim=(2, 3))


def deepest_levels(network: nn.Module) -> list[str]:
    """The names of the three lowest levels on the way down."""
    if not isinstance(network, MSDCANet | MSLUnet) or len(network.encoder) < len(LEVELS):
        raise InputError(f"{type(network).__name__}: explain needs MSLUnet or MS-DCANet, with three levels or more.")
    names = [f"encoder.{index}" for index in range(len(network.encoder))]
    return [*names, "bottleneck"][-3:] if isinstance(network, MSDCANet) else names[-3:]


def grad_cam(network: nn.Module, layer: str, image: torch.Tensor, channel: int) -> torch.Tensor:
    """The heat of ``(channels, rows, columns)`` for one output channel, from 0 to 1."""
    # MONAI's own scaling would turn the map over, with 1 for the least heat.
    cam = GradCAM(RegionScores(network), f"network.{layer}", postprocessing=lambda heat: heat)
    heat = cam(image[None].requires_grad_(), class_idx=channel)[0, 0].detach().cpu()
    return heat / heat.max().clamp(min=1e-30)


def explain(
    image: PathLike, output: PathLike, *, region: str | None = None, slice_number: int | None = None, **options: Any
) -> Study:
    """Draw where the network finds the evidence for a region, on the working grid.

    Args:
        region: the default is the last, such as infection.
        slice_number: counted from 1 at the head, as in the report. The default is the one with most of the region.
            Of thin slices, the network does not see every one, so this gives the nearest that it sees.
        options: those of :class:`Segmenter`.
    """
    folder = StudyFolder(output, "gradcam")
    segmenter = Segmenter(**options)
    net, regions = segmenter.network, segmenter.model.regions.names
    if (region := region or regions[-1]) not in regions:
        raise InputError(f"{region!r}: there is no such class. Choose from {', '.join(regions)}.")
    layers, channel = deepest_levels(net), regions.index(region)
    with user_errors():
        case = segmenter.prepare({"image": Path(image)})
    segmenter.infer([case])
    volume = case["image"].as_tensor().flip(1).to(segmenter.device)
    found = case["pred"].as_tensor()[channel].flip(0).cpu() > 0
    numbers, total = _slice_numbers(case)
    if slice_number is not None and not 1 <= slice_number <= total:
        raise InputError(f"{image}: it has the slices 1 to {total}, and no slice {slice_number}.")
    index = int(found.sum(dim=(1, 2)).argmax() if slice_number is None else abs(numbers - slice_number).argmin())
    number = int(numbers[index])

    plane, inside = volume[:, index].float(), found[index]
    heats = [grad_cam(net, layer, plane, channel) for layer in layers]
    rows = [
        {"level": level, "layer": layer, "region": region, "slice": number, "area_share": float(inside.float().mean())}
        | {"heat_share": float(heat[inside].sum() / heat.sum()) if heat.any() else None}
        for level, layer, heat in zip(LEVELS, layers, heats, strict=True)
    ]
    note = f"area_share: how much of the picture is predicted as {region}. heat_share: how much of the heat lies there."
    shown = plane[1:2] if getattr(working_grid_of(segmenter.model), "context_mm", 0) else plane
    return folder.write(
        Study(rows, [note, *case["scan"].warnings]),
        _plot(shown.cpu().numpy(), inside.numpy(), [heat.numpy() for heat in heats], region),
    )


def _slice_numbers(case: Data) -> tuple[np.ndarray, int]:
    """The report's number for each slice of the working grid, from the last to the first, and the highest number."""
    grid, count = case["scan"].grid, case["image"].shape[1]
    to_scan = np.linalg.solve(grid.axial_affine, case["image"].affine.numpy())
    axis = abs(to_scan[:3, 0]).argmax()
    places = np.rint(to_scan[axis, 0] * np.arange(count)[::-1] + to_scan[axis, 3])
    return grid.axial_shape[axis] - places, grid.axial_shape[axis]


def _plot(plane: np.ndarray, inside: np.ndarray, heats: list[np.ndarray], region: str) -> bytes:
    picture = plane.transpose(1, 2, 0) if len(plane) == 3 else plane.mean(axis=0)
    with sheet(1, 1 + len(heats), (3.5, 3.2)) as drawing:
        for axes in drawing.axes:
            axes.imshow(picture.clip(0, 1), cmap="gray", vmin=0, vmax=1)
            axes.set_axis_off()
        draw_outline(drawing.axes[0], inside, "#30e080")
        drawing.axes[0].set_title(f"Predicted {region}")
        for axes, level, heat in zip(drawing.axes[1:], LEVELS, heats, strict=True):
            shown = axes.imshow(heat, cmap="inferno", vmin=0, vmax=1, alpha=0.65)
            axes.set_title(f"Level {level}")
        drawing.figure.colorbar(shown, ax=drawing.axes, shrink=0.7, label="Heat, of the level's highest")
    return drawing.png
