"""The training loss."""

import torch
from torch import nn
from torch.nn import functional as F


class PartialDiceBCELoss(nn.Module):
    """Binary cross-entropy plus Dice over the batch, for one sigmoid channel a region.

    Negative labels mean "not labelled" and cost nothing, so data with only some of the regions can be mixed in.

    Args:
        recall_weight: Tversky's weight of a missed pixel, against one minus it for a false one. 0.5 is Dice.
    """

    def __init__(self, recall_weight: float = 0.5) -> None:
        super().__init__()
        self.recall_weight = recall_weight

    def forward(self, logits: torch.Tensor, label: torch.Tensor) -> torch.Tensor:
        logits, known, truth = logits.float().contiguous(), (label >= 0).float(), label.clamp(min=0)
        entropy = F.binary_cross_entropy_with_logits(logits, truth, weight=known)
        guess = logits.sigmoid() * known
        hits, guessed, true = (x.sum(dim=(0, 2, 3)) for x in (guess * truth, guess, truth))
        overlap = (hits + 1) / ((1 - self.recall_weight) * guessed + self.recall_weight * true + 1)
        return entropy + (1 - overlap).mean()
