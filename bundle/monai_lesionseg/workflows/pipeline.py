"""Run cases through a config's parts, so that reading and writing overlap inference and a bad case fails alone."""

import logging
from collections.abc import Callable, Generator, Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import closing
from dataclasses import dataclass
from functools import partial
from itertools import groupby
from typing import Any

import torch
from ignite.engine import Events
from monai.engines import SupervisedEvaluator
from tqdm import tqdm

from monai_lesionseg.engines.allocator import keep_freed_memory
from monai_lesionseg.errors import InputError, root_cause
from monai_lesionseg.workflows.forks import forked, safe_forks

logger = logging.getLogger(__name__)

type Data = dict[str, Any]

_GROUP_CASES, _GROUP_BYTES = 32, 8 << 20


@dataclass(frozen=True)
class Stages:
    """A config's parts. Without an ``evaluator``, no network runs between the other two."""

    preprocessing: Callable[[Data], Data]
    evaluator: SupervisedEvaluator | None = None
    postprocessing: Callable[[Data], Data] = dict


@dataclass
class _Case:
    """An item on its way. Its ``data`` gives way to a ``failure`` at the first step that raises."""

    item: Data
    data: Any
    failure: str = ""

    def apply(self, step: Callable[[Data], object]) -> None:
        try:
            self.data = None if self.failure else step(self.data)
        except Exception as error:
            self.fail(error)

    def fail(self, error: BaseException) -> None:
        cause, self.data = root_cause(error), None
        if isinstance(cause, InputError):
            self.failure = str(cause)
        else:
            logger.debug("%s failed", self.item["image"], exc_info=error)
            self.failure = f"{self.item['image']}: {type(cause).__name__}: {cause}"


def run_cases[Outcome](
    items: Sequence[Data], stages: Stages, finish: Callable[[Data], Outcome], *, may_fork: bool = False
) -> list[Outcome | str]:
    """For each item, in order, what ``finish`` gives or else why it failed.

    Args:
        may_fork: the cases are small, and ``finish`` changes nothing in memory.
    """
    keep_freed_memory(32)
    run = partial(_overlapped, stages=stages, finish=finish)
    on_cpu = stages.evaluator is not None and torch.device(stages.evaluator.state.device or "cpu").type == "cpu"
    count = safe_forks(len(items)) if may_fork and on_cpu else 0
    with forked(run, items, count) if count else closing(run(items)) as outcomes:
        return list(tqdm(outcomes, total=len(items), unit="case", disable=None if len(items) > 1 else True))


def _overlapped[Outcome](
    items: Sequence[Data], stages: Stages, finish: Callable[[Data], Outcome]
) -> Generator[Outcome | str]:
    """Read one group of cases, and write another, while the network runs on a third.

    Small cases travel in groups, since a run of the evaluator costs more than a picture does. A large case ends its
    group.
    """

    def write(group: list[_Case]) -> list[Outcome | str]:
        for case in group:
            case.apply(stages.postprocessing)
            case.apply(finish)
        return [case.failure or case.data for case in group]

    with ThreadPoolExecutor(1) as reader, ThreadPoolExecutor(1) as writer:
        groups = _prepared_groups(items, stages.preprocessing)
        read: Future[list[_Case]] = reader.submit(next, groups, [])
        written: Future[list[Outcome | str]] = writer.submit(write, [])
        while group := read.result():
            read = reader.submit(next, groups, [])
            if stages.evaluator is not None:
                for _, alike in groupby((c for c in group if not c.failure), lambda c: c.data["image"].shape):
                    _infer(stages.evaluator, list(alike))
            earlier, written = written, writer.submit(write, group)
            yield from earlier.result()
        yield from written.result()


def _prepared_groups(items: Sequence[Data], prepare: Callable[[Data], Data]) -> Iterator[list[_Case]]:
    group, size = [], 0
    for count, item in enumerate(items, start=1):
        group.append(case := _Case(item, item))
        case.apply(prepare)
        size += 0 if case.failure else case.data["scan"].voxels.nbytes
        if size >= _GROUP_BYTES or len(group) == _GROUP_CASES or count == len(items):
            yield group
            group, size = [], 0


def _infer(evaluator: SupervisedEvaluator, cases: Sequence[_Case]) -> None:
    """Put ``pred``, with an ensemble's members along its first axis, in place of each case's ``image``."""
    images = [case.data.pop("image") for case in cases]
    batch = {"image": torch.stack(images) if images[1:] else images[0][None]}  # A scan is too large to copy.
    evaluator.data_loader, evaluator.state.epoch_length = [batch], 1
    evaluator.logger.disabled = True  # It would log each failure, without the cause.
    errors: list[BaseException] = []
    # An engine that an exception has passed through skips its next run, so the exception goes around it.
    with evaluator.add_event_handler(Events.EXCEPTION_RAISED, lambda _, error: errors.append(error)):
        evaluator.run()
    output: Any = evaluator.state.output
    state = evaluator.state
    evaluator.data_loader, state.dataloader, state.output, state.batch = [], None, None, None  # Let go of the cases.
    for index, case in enumerate(cases):
        if errors:
            case.fail(errors[0])
        else:
            case.data["pred"] = output["pred"][index :: len(cases)]
