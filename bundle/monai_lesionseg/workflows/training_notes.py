"""What a training run tells its user: the plan and the split at its start, and two pictures at its end."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import torch
from monai.data import MetaTensor

from monai_lesionseg.transforms import LoadOwnScand, ToOwnGridd
from monai_lesionseg.transforms.own import PLANES
from monai_lesionseg.transforms.tensors import Data, mask_of
from monai_lesionseg.workflows.bundles import working_grid_of
from monai_lesionseg.workflows.segmenter import Model
from monai_lesionseg.workflows.training_history import History

_HANDFUL, _EXAMPLES = 20, 4


def describe_plan(model: Model, batch_size: object) -> list[str]:
    """A few lines on what is trained. They are read from the model, so they hold whatever was overridden."""
    load, grid, within = model.load_scan, working_grid_of(model), model.regions.within
    if not (isinstance(load, LoadOwnScand) and isinstance(grid, ToOwnGridd)):
        return [f"Task: {model.task}, with its settings for a {model.subject}."]
    scaling = dict[str, list[str]]()
    for name, words in zip(load.channels or (), grid.scaling(), strict=False):
        scaling.setdefault(words, []).append(name)
    values = [
        f"{', '.join(names)} from {words}" if scaling.keys() - {words} else words for words, names in scaling.items()
    ]
    if load.wanted.is_series:
        images, parts = f"{' or '.join(model.modalities)} volumes", f"{grid.plane} slices"
    else:
        images, parts = f"{'colour' if grid.channels > len(load.channels or ()) else 'grey'} pictures", "pictures"
    size = "resized to {} x {}".format(*grid.size) if grid.size else "in tiles at their own resolution"
    context = f", each with its neighbours {grid.context_mm:g} mm away" * bool(grid.context_mm)
    labels = [
        f"{value} {name}" + f" (within {within.get(name)})" * (name in within) for value, name in model.labels.items()
    ]
    mirrored = " and ".join(name for axis, name in ((-1, "sideways"), (-2, "upside down")) if [axis] in model.flips)
    return [
        f"Plan: {images}" + f" of {', '.join(load.channels or ())}" * (len(load.channels or ()) > 1),
        f"  Window:  {'; '.join(values)}",
        f"  Grid:    {parts} {size}{context}",
        f"  Labels:  {', '.join(labels)}",
        f"  Batches: {batch_size} {parts}, {f'mirrored {mirrored}' if mirrored else 'never mirrored'}",
    ]


def describe_split(train: Sequence[Data], val: Sequence[Data], test: Sequence[Data]) -> str:
    """How many cases serve each purpose, and with a handful, which."""
    uses = {"for training": train, "for validation": val, "set aside for `evaluate`": test}
    parts = [f"{len(cases) or 'none'} {use}" for use, cases in uses.items() if cases or cases is not test]
    if sum(map(len, uses.values())) <= _HANDFUL:
        names = [", ".join(str(case.get("case", case["image"])) for case in cases) for cases in uses.values()]
        parts = [f"{part} ({own})" if own else part for part, own in zip(parts, names, strict=False)]
    return f"Cases: {'; '.join(parts)}."


@torch.no_grad()
def draw_run(model: Model, evaluator: Any, history: History, kept: int, train: Sequence[Data]) -> dict[str, bytes]:
    """By file name, the curves, and the kept weights' masks of a few validation cases, or else of training cases."""
    from monai_lesionseg.reports.training_plots import Example, curves_plot, predictions_plot  # They are slow to load.

    val, examples, regions = evaluator.data_loader.dataset, [], model.regions
    axis, count = PLANES.index(getattr(working_grid_of(model), "plane", "axial")), len(val) or len(train)
    for index in np.linspace(0, count - 1, min(count, _EXAMPLES)).astype(int).tolist():
        case = val[index] if len(val) else val.transform(train[index])
        logits = evaluator.inferer(case["image"].as_tensor()[None].to(evaluator.state.device), evaluator.network.eval())
        mask = mask_of(model.postprocessing(case | {"pred": MetaTensor(logits[0], case["image"].affine)})["pred"])
        found = np.stack([regions.select(mask, name) for name in regions.names])
        name = case.get("case") or case["scan"].source.name
        examples.append(Example.of(name, case["scan"], model.window, axis, case["label"].as_tensor().numpy(), found))
    title = f"{'Validation' if len(val) else 'Training'} cases, with the weights of epoch {kept}"
    return {
        "curves.png": curves_plot(history.losses, {epoch: history.dice(epoch) for epoch in history.metrics}, kept),
        "predictions.png": predictions_plot(examples, regions.names, title),
    }
