"""Run cases through a config's parts, so that reading and writing overlap inference and a bad case fails alone."""

import logging
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from typing import Any, TypeVar

from ignite.engine import Events
from monai.engines import SupervisedEvaluator
from tqdm import tqdm

from monai_lesionseg.engines.allocator import keep_freed_memory
from monai_lesionseg.engines.batches import as_batch
from monai_lesionseg.errors import InputError, root_cause

logger = logging.getLogger(__name__)

Data = dict[str, Any]
Outcome = TypeVar("Outcome")


def run_cases(
    items: Sequence[Data],
    prepare: Callable[[Data], Data],
    evaluator: SupervisedEvaluator | None,
    finish: Callable[[Data], Outcome],
) -> Iterator[Outcome | str]:
    """For each item, in order, what ``finish`` gives or else why it failed. At most three cases are in memory."""
    keep_freed_memory(32)

    def outcome(item: Data, finished: Future[Outcome] | str) -> Outcome | str:
        try:
            return finished if isinstance(finished, str) else finished.result()
        except Exception as error:
            return _explain(item, error)

    with ThreadPoolExecutor(1) as reader, ThreadPoolExecutor(1) as writer:
        read = [reader.submit(prepare, item) for item in items[:1]]
        written: list[tuple[Data, Future[Outcome] | str]] = []
        for index, item in enumerate(tqdm(items, unit="case", disable=None if len(items) > 1 else True)):
            read += [reader.submit(prepare, following) for following in items[index + 1 : index + 2]]
            try:
                written.append((item, writer.submit(finish, _infer(evaluator, read.pop(0).result()))))
            except Exception as error:
                written.append((item, _explain(item, error)))
            if len(written) > 1:
                yield outcome(*written.pop(0))
        if written:
            yield outcome(*written.pop())


def _infer(evaluator: SupervisedEvaluator | None, data: Data) -> Data:
    if evaluator is None:
        return data
    evaluator.data_loader, evaluator.state.epoch_length = [as_batch([data])], 1
    evaluator.logger.disabled = True  # It would log each failure, without the cause.
    errors: list[BaseException] = []
    # An engine that an exception has passed through skips its next run, so the exception goes around it.
    with evaluator.add_event_handler(Events.EXCEPTION_RAISED, lambda _, error: errors.append(error)):
        evaluator.run()
    output, state = evaluator.state.output, evaluator.state
    evaluator.data_loader, state.dataloader, state.output, state.batch = [], None, None, None  # Let go of the case.
    if errors:
        raise errors.pop()
    return data | output | {"image": None}


def _explain(item: Data, error: BaseException) -> str:
    cause = root_cause(error)
    if isinstance(cause, InputError):
        return str(cause)
    logger.debug("%s failed", item["image"], exc_info=error)
    return f"{item['image']}: {type(cause).__name__}: {cause}"
