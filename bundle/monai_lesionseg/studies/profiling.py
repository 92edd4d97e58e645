"""``profile``: what networks cost, as in MS-DCANet's Table 5."""

import time
from collections.abc import Sequence
from dataclasses import asdict
from typing import Any

import torch
from torch import nn

from monai_lesionseg.choices import NETWORKS
from monai_lesionseg.engines import SliceWindowInferer
from monai_lesionseg.errors import InputError
from monai_lesionseg.io.files import PathLike
from monai_lesionseg.io.weights import require_device
from monai_lesionseg.networks.cost import cost_of
from monai_lesionseg.reports.plots import sheet
from monai_lesionseg.studies.outcome import Study, StudyFolder
from monai_lesionseg.workflows.configs import Bundle, resolve
from monai_lesionseg.workflows.overrides import override

MAX_SIDE = 2048
_SECONDS, _FRAMES = 1.0, 8
_TITLES = {
    "parameters": "Parameters",
    "size_mb": "Size, MB",
    "gmacs": "GMACs",
    "peak_mb": "Peak memory, MB",
    "fps": "Frames a second",
    "eager_fps": "The same in eager torch",
}


def profile(
    output: PathLike,
    *,
    task: str | None = None,
    networks: Sequence[str] | None = None,
    bundle: PathLike | None = None,
    size: Sequence[int] | None = None,
    settings: Sequence[str] = (),
    device: str = "auto",
    runtime: str = "auto",
) -> Study:
    """Measure networks with random weights, on frames of ``size`` or else of the task's working grid.

    Args:
        settings: overrides, as in :func:`train`.
    """
    if size and not 16 <= min(size) <= max(size) <= MAX_SIDE:
        raise InputError(f"{' x '.join(map(str, size))}: each side must lie between 16 and {MAX_SIDE}.")
    folder, rows = StudyFolder(output, "profile"), []
    for name in networks or ([None] if bundle else NETWORKS):  # type: ignore[list-item]
        parser = Bundle.choose(task, name, bundle, trained=False).open(device=device, roi_size=size)
        for setting in settings:
            override(parser, setting)
        place = require_device(resolve(parser, "device"))
        with torch.random.fork_rng():
            torch.manual_seed(0)  # The same weights find their compiled network in the cache.
            network = resolve(parser, "network_def").to(place).eval()
        name, shape = name or type(network).__name__, (resolve(parser, "channels"), *resolve(parser, "roi_size"))
        try:
            cost = asdict(cost_of(network, shape))
        except RuntimeError as error:
            raise InputError(f"{name}: it cannot take {shape[1]} x {shape[2]} pixels. Try a multiple of 16.") from error
        rates = {key: _frames_a_second(network, shape, own) for key, own in (("fps", runtime), ("eager_fps", "torch"))}
        rows.append({"network": name, "input": "x".join(map(str, shape)), **cost, **rates})
    return folder.write(Study(rows, [f"On {place}, with {torch.get_num_threads()} threads."]), _plot(rows))


@torch.no_grad()
def _frames_a_second(network: nn.Module, shape: Sequence[int], runtime: str) -> float:
    inferer, device = SliceWindowInferer(shape[1:], runtime), next(network.parameters()).device
    frames = torch.rand(1, shape[0], 1, *shape[1:], device=device)
    inferer(frames, network)  # It compiles, and warms up.
    count = _FRAMES
    while True:
        start = time.perf_counter()
        inferer(frames.expand(-1, -1, count, -1, -1), network)[..., 0, 0].cpu()  # The copy waits for a GPU.
        if (seconds := time.perf_counter() - start) > _SECONDS / 2:
            return count / seconds
        count *= 2


def _plot(rows: Sequence[dict[str, Any]]) -> bytes:
    with sheet(2, 3, (3.8, 1.2 + 0.3 * len(rows))) as drawing:
        for axes, (key, title) in zip(drawing.axes, _TITLES.items(), strict=True):
            bars = axes.barh([row["network"] for row in rows], [row[key] for row in rows])
            axes.bar_label(bars, fmt=lambda value: f"{value:,.0f}" if value >= 100 else f"{value:.3g}", padding=2)
            axes.set(title=title, xticks=[], xmargin=0.25)
            axes.invert_yaxis()
    return drawing.png
