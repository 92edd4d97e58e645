"""Handlers for MONAI's trainer and evaluator."""

import logging
import math
import re
import time
from collections.abc import Callable, Mapping
from typing import Any

import numpy as np
import torch
from ignite.engine import Engine, Events
from tqdm import tqdm

from monai_lesionseg.errors import InputError
from monai_lesionseg.measure.metrics import Agreement, compare
from monai_lesionseg.measure.regions import Regions
from monai_lesionseg.measure.scores import CaseScore, summarize
from monai_lesionseg.transforms.tensors import mask_of

logger = logging.getLogger(__name__)

_SHOWN = re.compile("(?<!surface)(?<!pooled)_dice|_iou|_asd|val_ratio_error")


class LearningRateSchedule:
    """A short warm-up, a plateau, and a straight decay to zero. It has no state, so it needs no checkpoint.

    Args:
        warmup: the share of the run over which the rate rises.
        decay: the share of the run over which it falls.
    """

    def __init__(self, optimizer: torch.optim.Optimizer, peak: float, warmup: float, decay: float) -> None:
        self.optimizer, self.peak, self.warmup, self.decay = optimizer, peak, warmup, decay

    def attach(self, engine: Engine) -> None:
        engine.add_event_handler(Events.ITERATION_STARTED, self._update)

    def _update(self, engine: Engine) -> None:
        for group in self.optimizer.param_groups:
            group["lr"] = self.rate(group, (engine.state.iteration - 0.5) / _total_steps(engine))

    def rate(self, group: dict[str, Any], done: float) -> float:
        """The rate of a group of parameters, when a share of the run is ``done``."""
        peak = self.peak * group.get("share", 1)  # A pretrained layer learns more slowly.
        return peak * min(done / max(done, self.warmup), (1 - done) / max(1 - done, self.decay))


class Progress:
    """A bar over the whole run on a terminal, and a log line an epoch with its mean loss and the time left.

    Reading a loss makes the host wait for a GPU, so the losses stay on their device until the epoch ends. Their mean
    goes into ``state.metrics`` as ``train_loss``, where MONAI's handlers look.
    """

    def attach(self, engine: Engine) -> None:
        engine.add_event_handler(Events.STARTED, self._start)
        engine.add_event_handler(Events.ITERATION_COMPLETED, self._step)
        engine.add_event_handler(Events.EPOCH_COMPLETED, self._report)
        engine.add_event_handler(Events.COMPLETED, lambda: self.bar.close())

    def _start(self, engine: Engine) -> None:
        self.loss_sum: torch.Tensor | float = 0.0
        self.start_time, self.start_epoch = time.monotonic(), engine.state.epoch
        self.bar = tqdm(total=_total_steps(engine), initial=engine.state.iteration, unit="step", disable=None)

    def _step(self, engine: Engine) -> None:
        self.loss_sum = self.loss_sum + engine.state.output["loss"].detach()  # type: ignore[index]
        self.bar.update()

    def _report(self, engine: Any) -> None:
        state = engine.state
        loss, self.loss_sum = float(self.loss_sum) / state.epoch_length, 0.0
        if not math.isfinite(loss):
            raise InputError(f"The loss is {loss} in epoch {state.epoch}. Lower the learning_rate.")
        state.metrics["train_loss"] = loss
        seconds_an_epoch = (time.monotonic() - self.start_time) / (state.epoch - self.start_epoch)
        left = tqdm.format_interval(seconds_an_epoch * (state.max_epochs - state.epoch))
        with self.bar.external_write_mode():
            logger.info("Epoch %d of %d: loss %.4f, time left %s", state.epoch, state.max_epochs, loss, left)


class ScoreCases:
    """Compare each case's mask with its ``label``, and sum up in ``state.metrics``, where MONAI's handlers look.

    Args:
        observe: gets each case, its score, and its true and predicted regions. Without it, the summary is logged.
    """

    def __init__(self, regions: Regions, observe: Callable[..., None] | None = None) -> None:
        self.regions, self.observe = regions, observe
        self.scores: list[CaseScore] = []

    def attach(self, engine: Engine) -> None:
        engine.add_event_handler(Events.EPOCH_STARTED, lambda: self.scores.clear())
        engine.add_event_handler(Events.ITERATION_COMPLETED, self._score)
        engine.add_event_handler(Events.EPOCH_COMPLETED, self._summarize)

    def add(self, case: Mapping[Any, Any], predicted: Mapping[str, np.ndarray]) -> None:
        """Score the regions that were predicted. Voxels that the label does not know count on neither side."""
        grid, truth, parts = case["scan"].grid, {}, {}
        for name, found in predicted.items():
            label = case["label"].as_tensor()[self.regions.names.index(name)].cpu().numpy()
            if label.max() < 0:
                parts[name] = Agreement(None, int(np.count_nonzero(found)), 0, found.size)
            else:
                truth[name] = label > 0
                parts[name] = compare(truth[name], found & (label >= 0), grid.axial_affine)
        nested = self.regions.is_nested and list(parts) == self.regions.names
        self.scores.append(CaseScore(parts, "pixels" if grid.unit is None else "mm", nested, case.get("spread")))
        if self.observe:
            self.observe(case, self.scores[-1], truth, predicted)

    def _score(self, engine: Any) -> None:
        case = engine.state.batch | engine.state.output
        self.add(case, {name: self.regions.select(mask_of(case["pred"]), name) for name in self.regions.names})

    def _summarize(self, engine: Engine) -> None:
        summary = summarize(self.scores)
        engine.state.metrics = {f"val_{name}": value for name, value in summary.items() if value is not None}
        if not self.observe:
            shown = {name: value for name, value in engine.state.metrics.items() if _SHOWN.search(name)}
            logger.info("Validation: %s", ", ".join(f"{name} {value:.4f}" for name, value in shown.items()))


def _total_steps(engine: Engine) -> int:
    return (engine.state.max_epochs or 0) * (engine.state.epoch_length or 0)
