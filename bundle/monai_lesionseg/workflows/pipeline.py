"""Run many cases through a segmenter, so that reading and writing overlap inference, and a bad case fails alone."""

import logging
from collections.abc import Callable, Generator, Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from dataclasses import dataclass
from functools import partial

from monai_lesionseg.errors import InputError, root_cause
from monai_lesionseg.transforms.tensors import Data
from monai_lesionseg.workflows.segmenter import Segmenter

logger = logging.getLogger(__name__)

_GROUP_CASES, _GROUP_BYTES = 32, 8 << 20


@dataclass(frozen=True)
class Failure:
    """Why a case has no result."""

    message: str


type Group = list[tuple[Data, Data | Failure]]
"""Items, each with what has become of it."""


def attempt[Outcome](step: Callable[[], Outcome], item: Data) -> Outcome | Failure:
    """What a step gives, or else why it failed for the item."""
    try:
        return step()
    except Exception as error:
        if isinstance(cause := root_cause(error), InputError):
            return Failure(str(cause))
        logger.debug("%s failed", item["image"], exc_info=error)
        return Failure(f"{item['image']}: {type(cause).__name__}: {cause}")


def run_cases[Outcome](
    items: Sequence[Data], segmenter: Segmenter, finish: Callable[[Data], Outcome]
) -> Generator[Outcome | Failure]:
    """For each item, in order, what ``finish`` makes of its logits.

    One group of cases is read and another is finished while the network runs on a third. Small cases travel in
    groups, so that every core has a picture to run on. A large case ends its group.
    """

    def finish_one(case: Data) -> Outcome:
        segmenter.infer([case])
        return finish(case)

    def finish_all(group: Group) -> list[Outcome | Failure]:
        return [case if isinstance(case, Failure) else attempt(partial(finish_one, case), item) for item, case in group]

    with ThreadPoolExecutor(1) as reader, ThreadPoolExecutor(1) as writer:
        groups = _prepared_groups(items, segmenter)
        read: Future[Group] = reader.submit(next, groups, [])
        written = writer.submit(finish_all, [])
        while group := read.result():
            read = reader.submit(next, groups, [])
            # A failure inside the network leaves its cases without logits. Each then runs alone, in `finish_all`.
            attempt(partial(segmenter.infer, [case for _, case in group if not isinstance(case, Failure)]), group[0][0])
            earlier, written = written, writer.submit(finish_all, group)
            yield from earlier.result()
        yield from written.result()


def _prepared_groups(items: Sequence[Data], segmenter: Segmenter) -> Iterator[Group]:
    group, size = [], 0
    for count, item in enumerate(items, start=1):
        case = attempt(partial(segmenter.prepare, item), item)
        group.append((item, case))
        size += 0 if isinstance(case, Failure) else case["scan"].voxels.nbytes
        if size >= _GROUP_BYTES or len(group) == _GROUP_CASES or count == len(items):
            yield group
            group, size = [], 0
