"""Transforms that tidy the network's logits before they become a mask."""

from abc import abstractmethod
from collections.abc import Sequence

import numpy as np
import torch
from monai.config import KeysCollection
from monai.data import MetaTensor
from monai.transforms import MapTransform

from monai_lesionseg.measure.components import distant_parts, stray_parts, weak_parts
from monai_lesionseg.transforms.tensors import Data


class TidyLogitsd(MapTransform):
    """Base of the transforms that change each of the ``channels`` on its own."""

    def __init__(self, keys: KeysCollection, channels: Sequence[int]) -> None:
        super().__init__(keys)
        self.channels = channels

    def __call__(self, data: Data) -> Data:
        data = dict(data)
        for key in self.key_iterator(data):
            logits, affine = data[key].as_tensor().clone(), data[key].affine
            for channel in self.channels:
                self.tidy(logits[channel], data[key].as_tensor()[channel], float(affine[:3, 0].norm()))
            data[key] = MetaTensor(logits, affine)
        return data

    @abstractmethod
    def tidy(self, logits: torch.Tensor, original: torch.Tensor, slice_mm: float) -> None:
        """Change ``logits``, a copy of ``original``, in place."""


class SmoothAcrossSlicesd(TidyLogitsd):
    """Blend logits along the body axis with a Gaussian, so that a coronal view shows no stripes.

    Args:
        limit: logits are first clipped to this, so that a small lesion is not outvoted by certain neighbours.
        bias: added afterwards.
    """

    def __init__(
        self, keys: KeysCollection = "pred", *, channels: Sequence[int], sigma_mm: float, limit: float, bias: float = 0
    ) -> None:
        super().__init__(keys, channels)
        self.sigma_mm, self.limit, self.bias = sigma_mm, limit, bias

    def tidy(self, logits: torch.Tensor, original: torch.Tensor, slice_mm: float) -> None:
        places = torch.arange(len(logits)) * slice_mm
        for start in range(0, len(logits), 16):
            own = places[start : start + 16]
            near = ((places > own[0] - 3 * self.sigma_mm) & (places < own[-1] + 3 * self.sigma_mm)).nonzero()[:, 0]
            weights = torch.softmax(-0.5 * ((own[:, None] - places[near]) / self.sigma_mm) ** 2, dim=1)
            clipped = original[near[0] : near[-1] + 1].float().clamp(-self.limit, self.limit)
            logits[start : start + 16] = torch.tensordot(weights.to(clipped.device), clipped, dims=1).add_(self.bias)


class DropSmallPartsd(TidyLogitsd):
    """Clear the connected parts that hold less than ``min_share`` of a region. In a picture, it is of the largest."""

    def __init__(self, keys: KeysCollection = "pred", *, min_share: float, channels: Sequence[int] = (0,)) -> None:
        super().__init__(keys, channels)
        self.min_share = min_share

    def tidy(self, logits: torch.Tensor, original: torch.Tensor, slice_mm: float) -> None:
        # In one plane, a region's recesses are small parts that only the next slices would join, so more are kept.
        _clear(logits, stray_parts((logits > 0).cpu().numpy(), self.min_share / (1 if len(logits) > 1 else 4)), -8)


class DropDistantPartsd(TidyLogitsd):
    """Clear the connected parts that lie wholly above or below the largest one.

    From three slices alone, a network cannot always tell a lung that is solid from other tissue in the neck or the
    abdomen. Such a lung lies beside the other one.
    """

    def __init__(self, keys: KeysCollection = "pred", *, channels: Sequence[int] = (0,)) -> None:
        super().__init__(keys, channels)

    def tidy(self, logits: torch.Tensor, original: torch.Tensor, slice_mm: float) -> None:
        _clear(logits, distant_parts((logits > 0).cpu().numpy()), -8)


class DropWeakPartsd(TidyLogitsd):
    """Clear the connected parts that nowhere reach the logit ``peak``. They are guesses, not lesions."""

    def __init__(self, keys: KeysCollection = "pred", *, peak: float, channels: Sequence[int] = (-1,)) -> None:
        super().__init__(keys, channels)
        self.peak = peak

    def tidy(self, logits: torch.Tensor, original: torch.Tensor, slice_mm: float) -> None:
        _clear(logits, weak_parts((logits > 0).cpu().numpy(), (logits >= self.peak).cpu().numpy()), -1)


def _clear(logits: torch.Tensor, where: np.ndarray, logit: float) -> None:
    for z in np.flatnonzero(where.any(axis=(1, 2))).tolist():
        logits[z].masked_fill_(torch.from_numpy(where[z]).to(logits.device), logit)
