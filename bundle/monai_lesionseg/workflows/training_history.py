"""The losses and scores of a run so far, and the weights that scored best."""

from collections.abc import Mapping, Sequence
from statistics import fmean
from typing import Any

from torch import nn

from monai_lesionseg.io.weights import State


class History:
    """What a run remembers of its epochs. It is a part of the checkpoint.

    Args:
        regions: the names of the regions, whose mean Dice decides which epoch is best.

    Attributes:
        losses, metrics: by epoch, the mean training loss, and the validation's figures where there was one.
        best_epoch: the last of those with the highest score, or None before any has been scored.
    """

    def __init__(self, regions: Sequence[str]) -> None:
        self.regions = list(regions)
        self.losses: dict[int, float] = {}
        self.metrics: dict[int, dict[str, float]] = {}
        self.best_epoch: int | None = None
        self.best_weights: State = {}

    def add_loss(self, trainer: Any) -> None:
        if "train_loss" in trainer.state.metrics:  # The handler `Progress` puts it there.
            self.losses[trainer.state.epoch] = trainer.state.metrics["train_loss"]

    def add_validation(self, evaluator: Any) -> None:
        epoch = evaluator.state.epoch
        self.metrics[epoch] = dict(evaluator.state.metrics)
        scores = {own: fmean(dice.values()) for own in self.metrics if (dice := self.dice(own))}
        if epoch in scores and scores[epoch] == max(scores.values()):
            self.best_epoch, self.best_weights = epoch, weights_of(evaluator.network)

    def dice(self, epoch: int) -> dict[str, float]:
        """The Dice of each region that some validation case has."""
        metrics = self.metrics[epoch]
        return {name: metrics[key] for name in self.regions if (key := f"val_{name}_dice") in metrics}

    def state_dict(self) -> dict[str, Any]:
        return dict(vars(self))

    def load_state_dict(self, state: Mapping[str, Any]) -> None:
        vars(self).update(state)


def weights_of(network: nn.Module) -> State:
    """A copy on the CPU, which further training leaves alone."""
    return {name: tensor.cpu().contiguous().clone() for name, tensor in network.state_dict().items()}
