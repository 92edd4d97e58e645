"""Learning from a teacher: the trainer's inferer runs both networks, and its loss compares them."""

import contextlib
import math
from dataclasses import dataclass
from typing import Any

import torch
from monai.inferers import Inferer
from torch import nn
from torch.nn import functional as F

_RIDGE = 1e-3
_NEWTON_STEPS = 22  # Each step doubles the smallest eigenvalue that is inverted, until it reaches the ridge.


@dataclass(frozen=True)
class Lesson:
    """What the student and the teacher make of one batch. The two sets of features have the same rows and columns."""

    logits: torch.Tensor
    features: torch.Tensor
    teacher_logits: torch.Tensor
    teacher_features: torch.Tensor


def lesson_of(
    inferer: Inferer, student: nn.Module, inputs: torch.Tensor, teacher_logits: torch.Tensor, tokens: torch.Tensor
) -> Lesson:
    """Run the student on a batch that the teacher has seen.

    The student can be any convolutional network. Its features are the output of its widest layer at about the
    resolution of the teacher's tokens, and of the last one if there are several.
    """
    outputs: list[Any] = []
    with contextlib.ExitStack() as hooks:
        for layer in student.modules():
            hooks.enter_context(layer.register_forward_hook(lambda _, __, output: outputs.append(output)))
        logits = inferer(inputs, student)
    maps = [own for own in reversed(outputs) if isinstance(own, torch.Tensor) and own.ndim == 4]
    features = min(maps, key=lambda own: (round(abs(math.log2(own.shape[2] / tokens.shape[2]))), -own.shape[1]))
    if tokens.shape[2:] != features.shape[2:]:
        tokens = F.interpolate(tokens, features.shape[2:], mode="bilinear")
    return Lesson(logits, features, teacher_logits, tokens)


class DistillingInferer(Inferer):
    """Run the teacher and the student on the same augmented batch.

    Args:
        inferer: runs each network, in the precision of the training.
        teacher: a fine-tuned :class:`~monai_lesionseg.networks.teacher.Teacher`.
    """

    def __init__(self, inferer: Inferer, teacher: Any) -> None:
        self.inferer, self.teacher = inferer, teacher.eval()

    def __call__(self, inputs: torch.Tensor, network: Any, *args: Any, **kwargs: Any) -> Lesson:
        with torch.no_grad():
            teacher_logits, tokens = self.inferer(inputs, self.teacher.logits_and_tokens)
        return lesson_of(self.inferer, network, inputs, teacher_logits, tokens)


class DistillationLoss(nn.Module):
    """The task's loss, with the teacher's mask wherever the label is not known, plus two terms that copy the teacher.

    Args:
        loss: the task's loss.
        temperature: softens both networks' logits before they are compared, as in Hinton et al. 2015.
        feature_weight: the weight of :func:`unexplained_share` of the teacher's features.
    """

    def __init__(self, loss: nn.Module, temperature: float = 2.0, feature_weight: float = 1.0) -> None:
        super().__init__()
        self.loss, self.temperature, self.feature_weight = loss, temperature, feature_weight

    def forward(self, lesson: Lesson, label: torch.Tensor) -> torch.Tensor:
        logits, taught = lesson.logits.float().contiguous(), lesson.teacher_logits.float().contiguous()
        soft = F.binary_cross_entropy_with_logits(logits / self.temperature, (taught / self.temperature).sigmoid())
        return (
            self.loss(logits, torch.where(label < 0, (taught > 0).float(), label))
            + self.temperature**2 * soft
            + self.feature_weight * unexplained_share(lesson.features, lesson.teacher_features)
        )


def unexplained_share(features: torch.Tensor, target: torch.Tensor) -> torch.Tensor:
    """The share of the target's variance that the best linear map of the features leaves unexplained.

    The map is solved for on each batch, so it has no weights to train or to save. At its optimum, no gradient needs to
    pass through it.
    """
    with torch.autocast(features.device.type, enabled=False):
        x, y = (_standardized(own.permute(0, 2, 3, 1).flatten(0, 2).float()) for own in (features, target))
        with torch.no_grad():
            mapping = _ridge_inverse(x.T @ x / len(x)) @ (x.T @ y / len(x))
        return F.mse_loss(x @ mapping, y)


def _ridge_inverse(covariance: torch.Tensor) -> torch.Tensor:
    """Invert by Newton's iteration. Unlike a solver, it needs only matrix products, which a CUDA graph can hold."""
    identity = torch.eye(len(covariance), device=covariance.device)
    matrix = covariance + _RIDGE * identity
    inverse = identity / matrix.norm()
    for _ in range(_NEWTON_STEPS):
        inverse = torch.addmm(inverse, inverse @ matrix, inverse, beta=2, alpha=-1)
    return inverse


def _standardized(rows: torch.Tensor) -> torch.Tensor:
    centred = rows - rows.mean(dim=0)
    return centred * (centred.square().mean() + 1e-8).rsqrt()
