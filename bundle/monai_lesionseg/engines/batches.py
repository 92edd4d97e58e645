"""Batches for the trainer and the evaluator."""

import math
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np
import torch
from monai.transforms import Compose
from numpy.random import Generator
from torch.nn import functional as F

from monai_lesionseg.engines.slice_store import SliceStore
from monai_lesionseg.io.files import PathLike

_KEYS = ("image", "label")
_WHOLE_SLICE_SHARE = 0.2  # The last part of a run, which lets the network see slices as inference does.


def as_batch(items: Sequence[dict[str, Any]]) -> dict[str, Any]:
    """Collate one case: only ``image`` gains a batch axis, and nothing is copied."""
    (item,) = items
    return item | {"image": item["image"][None]}


class _Slice(NamedTuple):
    fetch: dict[str, Callable[[int], torch.Tensor]]
    z: int
    depth: int


class SliceBatches:
    """Augmented batches of slices on a device, drawn from volumes that are decoded once.

    A batch depends on the seed, the rank and its step alone, so a resumed run continues exactly.

    Args:
        volumes: cases whose ``image`` and ``label`` lie on the same grid.
        roi_size: the network's window. A slice of another size is cut to it at random, or padded.
        crop_size: the window cut from each slice in the first part of a run; smaller is faster.
        partial_weight: how often a case that lacks some region's labels is drawn, relative to a full one.
        healthy_weight: the same for a slice that has none of the last region.
        patient_balance: 0 draws all slices equally often, and 1 all patients.
        thicken_prob: how often a slice is blended with its neighbour.
        cache_gb: how much of the decoded data stays in the device's memory. The rest goes to ``cache_dir``.
    """

    def __init__(
        self,
        volumes: Sequence[dict[str, Any]],
        augmentation: Compose,
        *,
        batch_size: int,
        roi_size: Sequence[int],
        crop_size: Sequence[int],
        partial_weight: float,
        healthy_weight: float = 1.0,
        patient_balance: float = 0.45,
        thicken_prob: float = 0.0,
        seed: int,
        device: str | torch.device = "cpu",
        cache_gb: float = 2,
        cache_dir: PathLike | None = None,
    ) -> None:
        self.augmentation, self.batch_size, self.crop_size = augmentation, batch_size, crop_size
        self.roi_size, self.thicken_prob, self.seed = tuple(roi_size), thicken_prob, seed
        distributed = torch.distributed.is_initialized()
        self.rank, ranks = (torch.distributed.get_rank(), torch.distributed.get_world_size()) if distributed else (0, 1)

        store = SliceStore(torch.device(device), cache_gb, cache_dir)
        self.slices: list[_Slice] = []
        weights, patients = [], []
        for index in range(len(volumes)):
            case = volumes[index]
            label = case["label"].as_subclass(torch.Tensor)
            is_partial, is_healthy = label[:, :, 0, 0].amin(dim=0) < 0, label[-1].amax(dim=(1, 2)) == 0
            weights += (case.get("weight", 1.0) * partial_weight**is_partial * healthy_weight**is_healthy).tolist()
            fetch, depth = {key: store.add(case[key]) for key in _KEYS}, label.shape[1]
            self.slices += [_Slice(fetch, z, depth) for z in range(depth)]
            patients += [case.get("patient") or str(case["scan"].source)] * depth
        counts = Counter(patients)
        chances = np.multiply(weights, [counts[patient] ** -patient_balance for patient in patients])
        self.chances = chances / chances.sum()
        self.epoch_length = math.ceil(len(self.slices) / (batch_size * ranks))
        self.steps = range(self.epoch_length)
        """The steps that iterating gives. Their end is the end of the run."""

    def __iter__(self) -> Iterator[dict[str, torch.Tensor]]:
        yield from map(self.__getitem__, self.steps)

    def __getitem__(self, step: int) -> dict[str, torch.Tensor]:
        random = np.random.default_rng([self.seed, self.rank, step])
        drawn = random.choice(len(self.slices), self.batch_size, p=self.chances)
        samples = [self._sample(self.slices[index], random) for index in drawn]
        batch = {key: torch.stack([sample[key] for sample in samples]).float() for key in _KEYS}
        whole = step >= (1 - _WHOLE_SLICE_SHARE) * self.steps.stop
        batch["size"] = torch.tensor(self.roi_size if whole else self.crop_size)
        self.augmentation.set_random_state(int(random.integers(2**31)))
        return {key: tensor.as_subclass(torch.Tensor) for key, tensor in self.augmentation(batch).items()}

    def _sample(self, drawn: _Slice, random: Generator) -> dict[str, torch.Tensor]:
        """A slice, at times blended with a neighbour into a thicker one, whose partial volumes are no lesions."""
        sample = {key: fetch(drawn.z) for key, fetch in drawn.fetch.items()}
        if random.random() < self.thicken_prob and 0 <= (other := drawn.z + int(random.choice((-1, 1)))) < drawn.depth:
            share = random.uniform(0.2, 0.5)
            sample = {key: own.lerp(drawn.fetch[key](other), share) for key, own in sample.items()}
        if (size := sample["image"].shape[1:]) != self.roi_size:
            rows, columns = np.subtract(self.roi_size, size).tolist()
            top, left = (-int(random.integers(max(-lacking, 0) + 1)) for lacking in (rows, columns))
            margins = [left, columns - left, top, rows - top]  # A negative margin cuts.
            sample = {key: F.pad(own, margins) for key, own in sample.items()}
        return sample
