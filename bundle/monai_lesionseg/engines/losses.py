"""The training loss."""

import torch
from torch import nn
from torch.nn import functional as F

_HALF_COST_SHARE = 0.01


class PartialDiceBCELoss(nn.Module):
    """Binary cross-entropy plus Dice over the batch, for one sigmoid channel a region.

    Negative labels mean "not labelled" and cost nothing, so data with only some of the regions can be mixed in.

    Args:
        recall_weight: Tversky's weight of a missed pixel, against one minus it for a false one. 0.5 is Dice.
        image_weight: the share of the Dice term that is a mean over images, in which a small lesion counts as much
            as a large one.
        empty_weight: how much an image without the region counts in that mean, relative to one with it. Dice says
            nothing about such an image, so it costs more the larger the false mark is: a half at 1% of the image.
    """

    def __init__(self, recall_weight: float = 0.5, image_weight: float = 0.0, empty_weight: float = 0.0) -> None:
        super().__init__()
        self.recall_weight, self.image_weight, self.empty_weight = recall_weight, image_weight, empty_weight

    def forward(self, logits: torch.Tensor, label: torch.Tensor) -> torch.Tensor:
        logits, known, truth = logits.float().contiguous(), (label >= 0).float(), label.clamp(min=0)
        entropy = F.binary_cross_entropy_with_logits(logits, truth, weight=known)
        guess = logits.sigmoid() * known
        sums = torch.stack([x.sum(dim=(2, 3)) for x in (guess * truth, guess, truth)])
        present = sums[2] > 1
        false_mark = sums[1] / (sums[1] + _HALF_COST_SHARE * label[0, 0].numel())
        costs = torch.where(present, self._shortfall(sums), false_mark)
        counts = present + self.empty_weight * ~present * known.amax(dim=(2, 3))
        by_image = (costs * counts).sum(dim=0) / counts.sum(dim=0).clamp(min=1)
        return entropy + torch.lerp(self._shortfall(sums.sum(dim=1)), by_image, self.image_weight).mean()

    def _shortfall(self, sums: torch.Tensor) -> torch.Tensor:
        hits, guessed, true = sums
        return 1 - (hits + 1) / ((1 - self.recall_weight) * guessed + self.recall_weight * true + 1)
