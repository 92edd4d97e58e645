"""Batches for the trainer and the evaluator."""

import math
import tempfile
from collections import Counter
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import torch
from monai.transforms import Compose
from numpy.random import Generator
from torch.utils.data import DataLoader, Dataset

_WHOLE_SLICE_SHARE = 0.2  # The last part of a run, which lets the network see slices as inference does.


def as_batch(items: Sequence[dict[str, Any]]) -> dict[str, Any]:
    """Collate one case: only ``image`` gains a batch axis, and nothing is copied."""
    (item,) = items
    return item | {"image": item["image"][None]}


def _slices_of(case: dict[str, Any]) -> dict[str, Any]:
    """What training keeps of a case in memory."""
    tensors = {key: case[key].as_subclass(torch.Tensor).half() for key in ("image", "label")}
    return tensors | {"patient": case.get("patient") or str(case["scan"].source), "weight": case.get("weight", 1.0)}


class SliceBatches(Dataset[dict[str, torch.Tensor]]):
    """Augmented batches of slices, drawn from decoded volumes.

    A batch depends on the seed, the rank and its step alone, so a resumed run continues exactly.

    Args:
        volumes: cases whose ``image`` and ``label`` lie on the same grid.
        roi_size: the network's window. A slice of another size is cut to it at random, or padded.
        crop_size: the window cut from each slice in the first part of a run; smaller is faster.
        partial_weight: how often a case that lacks some region's labels is drawn, relative to a full one.
        healthy_weight: the same for a slice that has none of the last region.
        patient_balance: 0 draws all slices equally often, and 1 all patients.
        thicken_prob: how often a slice is blended with its neighbour.
        workers: processes that augment ahead of the trainer. They pay on a GPU only.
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
        workers: int = 0,
    ) -> None:
        self.volumes = [_slices_of(volumes[index]) for index in range(len(volumes))]
        self.augmentation, self.batch_size, self.crop_size = augmentation, batch_size, crop_size
        self.roi_size, self.thicken_prob, self.seed, self.workers = roi_size, thicken_prob, seed, workers
        distributed = torch.distributed.is_initialized()
        self.rank, ranks = (torch.distributed.get_rank(), torch.distributed.get_world_size()) if distributed else (0, 1)

        self.slices = [(n, z) for n, volume in enumerate(self.volumes) for z in range(volume["image"].shape[1])]
        slices = [(self.volumes[n], z) for n, z in self.slices]
        patients = Counter(volume["patient"] for volume, _ in slices)
        weights = np.array(
            [
                volume["weight"]
                * patients[volume["patient"]] ** -patient_balance
                * (partial_weight if volume["label"][:, z, 0, 0].min() < 0 else 1)
                * (healthy_weight if volume["label"][-1, z].max() == 0 else 1)
                for volume, z in slices
            ]
        )
        self.chances = weights / weights.sum()
        self.epoch_length = math.ceil(len(self.slices) / (batch_size * ranks))
        self.steps = range(self.epoch_length)
        """The steps that iterating gives. Their end is the end of the run."""

    def __iter__(self) -> Iterator[dict[str, torch.Tensor]]:
        if not self.workers:
            yield from map(self.__getitem__, self.steps)
            return
        # Workers map all volumes from one file. Sent to them directly, each tensor would need a file descriptor.
        with tempfile.TemporaryDirectory(prefix="lesionseg-") as folder:
            self.shared = Path(folder) / "volumes.pt"
            torch.save(self.volumes, self.shared)
            yield from DataLoader(self, batch_size=None, sampler=self.steps, num_workers=self.workers)

    def __getstate__(self) -> dict[str, Any]:
        return vars(self) | {"volumes": None}

    def __setstate__(self, state: dict[str, Any]) -> None:
        vars(self).update(state, volumes=torch.load(state["shared"], mmap=True, weights_only=True))

    def __getitem__(self, step: int) -> dict[str, torch.Tensor]:
        random = np.random.default_rng([self.seed, self.rank, step])
        drawn = [self.slices[index] for index in random.choice(len(self.slices), self.batch_size, p=self.chances)]
        batch = {key: torch.zeros(len(drawn), len(self.volumes[0][key]), *self.roi_size) for key in ("image", "label")}
        for index, (n, z) in enumerate(drawn):
            self._fill({key: planes[index] for key, planes in batch.items()}, self.volumes[n], z, random)
        whole = step >= (1 - _WHOLE_SLICE_SHARE) * self.steps.stop
        batch["size"] = torch.tensor(batch["image"].shape[2:] if whole else self.crop_size)
        self.augmentation.set_random_state(int(random.integers(2**31)))
        return {key: tensor.as_subclass(torch.Tensor) for key, tensor in self.augmentation(batch).items()}

    def _fill(self, sample: dict[str, torch.Tensor], volume: dict[str, Any], z: int, random: Generator) -> None:
        """Copy a slice, at times blended with a neighbour into a thicker one, whose partial volumes are no lesions."""
        other = int(np.clip(z + random.choice((-1, 1)), 0, volume["image"].shape[1] - 1))
        share = random.uniform(0.2, 0.5) * (random.random() < self.thicken_prob)
        spare = [own - wanted for own, wanted in zip(volume["image"].shape[2:], self.roi_size, strict=True)]
        top, left = (int(random.integers(n + 1)) if n > 0 else 0 for n in spare)
        for key, planes in sample.items():
            window = volume[key][:, :, top : top + self.roi_size[0], left : left + self.roi_size[1]]
            own = planes[:, : window.shape[2], : window.shape[3]].copy_(window[:, z])
            if share and other != z:
                own.lerp_(window[:, other].float(), share)
