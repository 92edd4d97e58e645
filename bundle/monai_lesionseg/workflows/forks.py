"""Share small cases among copies of this process. Their work is mostly Python's, which threads cannot share."""

import multiprocessing
import os
import signal
import sys
import threading
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ProcessPoolExecutor
from concurrent.futures.process import BrokenProcessPool
from contextlib import contextmanager
from itertools import chain
from typing import Any

import torch

from monai_lesionseg.io.files import forget_archives

_CHUNK = 32
_inherited: dict[str, Any] = {}


def safe_forks(cases: int) -> int:
    """How many copies are worth making. A copy has no threads but one, so none is made once others may hold locks."""
    is_alone = threading.active_count() == 1 and multiprocessing.parent_process() is None
    if sys.platform != "linux" or not is_alone or "openvino" in sys.modules or torch.distributed.is_initialized():
        return 0
    count = min(torch.get_num_threads(), cases // _CHUNK)
    return count if count > 1 else 0


@contextmanager
def forked[Item, Outcome](
    run: Callable[[Sequence[Item]], Iterator[Outcome]], items: Sequence[Item], count: int
) -> Iterator[Iterator[Outcome]]:
    """What ``run`` gives for all the items, in order, from ``count`` processes with a core each."""
    pool = ProcessPoolExecutor(count, multiprocessing.get_context("fork"), _start, (run, items))
    try:
        yield chain.from_iterable(pool.map(_run_chunk, range(0, len(items), _CHUNK)))
    except BrokenProcessPool:
        raise ChildProcessError("A worker was killed. The same command takes up the rest.") from None
    finally:
        pool.shutdown(cancel_futures=True)


def _start(run: object, items: object) -> None:
    _inherited.update(run=run, items=items)
    forget_archives()
    torch.set_num_threads(1)
    signal.signal(signal.SIGINT, signal.SIG_DFL)  # The parent reports an interruption.
    threading.Thread(target=_end_with_parent, daemon=True).start()


def _end_with_parent() -> None:
    multiprocessing.parent_process().join()  # type: ignore[union-attr]
    os._exit(1)


def _run_chunk(start: int) -> list[Any]:
    return list(_inherited["run"](_inherited["items"][start : start + _CHUNK]))
