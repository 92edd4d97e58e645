"""Train several networks side by side on the same batches, for scripts/train_weights.py.

Each network has the loss, the optimiser and the schedule that `lesionseg train` gives it. These networks are so small
that one alone leaves a GPU mostly idle. So the batches are augmented and shown to the teacher in pools, once for all
networks, and each network's step is a CUDA graph on a stream of its own.
"""

from collections.abc import Iterable, Iterator, Sequence
from typing import Any

import torch
from monai.bundle import ConfigParser

from monai_lesionseg.engines import SliceBatches
from monai_lesionseg.engines.distillation import DistillationLoss, lesson_of

_EAGER_STEPS = 2  # A graph can be recorded only once the libraries and the optimiser have set themselves up.
_TEACHER_BATCH = 128
_POSITIONS = 10**9


class Learner:
    """The network of a training config.

    Args:
        graphed: on a GPU, record the step as a graph.
    """

    def __init__(self, parser: ConfigParser, *, graphed: bool = True) -> None:
        self.network, self.optimizer, self.loss, self.inferer, self.schedule = (
            parser.get_parsed_content(name)
            for name in ("network", "optimizer", "loss", "train#inferer", "train#handlers#0")
        )
        device = torch.device(parser.get_parsed_content("device"))
        self.stream = torch.cuda.Stream() if graphed and device.type == "cuda" else None
        self.inputs: list[torch.Tensor] = []
        for group in self.optimizer.param_groups:
            group.update(lr=torch.zeros((), device=device), capturable=self.stream is not None)

    def state_dict(self) -> dict[str, Any]:
        if self.stream:
            self.stream.synchronize()
        return {"network": self.network.state_dict(), "optimizer": self.optimizer.state_dict()["state"]}

    def load_state_dict(self, stored: dict[str, Any]) -> None:
        self.network.load_state_dict(stored["network"])
        self.optimizer.load_state_dict(self.optimizer.state_dict() | {"state": stored["optimizer"]})

    def learn(self, pool: Sequence[torch.Tensor], batch_size: int, done: float) -> None:
        """Take a step on each batch of a pool: images, labels and, from a teacher, logits and tokens."""
        if self.stream:
            self.stream.wait_stream(torch.cuda.current_stream())
        with torch.cuda.stream(self.stream):
            for group in self.optimizer.param_groups:
                group["lr"].fill_(self.schedule.rate(group, done))
            for batch in zip(*(tensor.split(batch_size) for tensor in pool), strict=True):
                (self._replay if self.stream else self._step)(*batch)

    def _step(self, image: torch.Tensor, label: torch.Tensor, *taught: torch.Tensor) -> None:
        self.optimizer.zero_grad()
        if taught:
            DistillationLoss(self.loss)(lesson_of(self.inferer, self.network, image, *taught), label).backward()
        else:
            self.loss(self.inferer(image, self.network), label).backward()
        self.optimizer.step()

    def _replay(self, *batch: torch.Tensor) -> None:
        if not self.inputs or self.inputs[0].shape != batch[0].shape:
            self.inputs, self.graph, self.steps = [own.clone() for own in batch], torch.cuda.CUDAGraph(), 0
        for fixed, own in zip(self.inputs, batch, strict=True):
            fixed.copy_(own)
        if self.steps == _EAGER_STEPS:
            with torch.cuda.graph(self.graph, stream=self.stream):
                self._step(*self.inputs)
        if self.steps < _EAGER_STEPS:
            self._step(*self.inputs)
        else:
            self.graph.replay()
        self.steps += 1


def lessons(
    pools: SliceBatches, learners: Sequence[Learner], shares: Iterable[float], batch_size: int, teacher: Any = None
) -> Iterator[float]:
    """Train on a pool for each share of the run, and give that share while the learners are at work on it."""
    pools.steps = range(_POSITIONS)
    streams = [learner.stream for learner in learners if learner.stream]
    for done in shares:
        batch = pools[int(done * _POSITIONS)]
        coming = [batch["image"], batch["label"]]
        if teacher is not None:
            with torch.no_grad():
                parts = [learners[0].inferer(own, teacher.logits_and_tokens) for own in coming[0].split(_TEACHER_BATCH)]
            coming += [torch.cat(own) for own in zip(*parts, strict=True)]
        for stream in streams:  # Only then may the last pool's memory be used again.
            stream.synchronize()
        pool = coming
        for learner in learners:
            learner.learn(pool, batch_size, done)
        yield done
    for stream in streams:
        stream.synchronize()
