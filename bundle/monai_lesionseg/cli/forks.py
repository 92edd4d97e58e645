"""Share a cohort of pictures among copies of the command's process, since their work is mostly Python's."""

import multiprocessing
import os
import signal
import sys
import threading
from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent.futures import ProcessPoolExecutor
from concurrent.futures.process import BrokenProcessPool
from itertools import chain
from typing import Any

import torch

from monai_lesionseg.engines.distributed import is_torchrun
from monai_lesionseg.io.files import forget_archives

_CHUNK = 32
_inherited: dict[str, Any] = {}


def share_among_cores(run: Callable[[Sequence[Any]], Iterable[Any]], items: Sequence[Any]) -> Iterator[Any]:
    """What ``run`` gives for all the items, in order. The command calls this before any network has run."""
    count = min(torch.get_num_threads(), len(items) // _CHUNK)
    are_pictures = all(item["image"].format.endswith("picture") for item in items)
    if count < 2 or not are_pictures or sys.platform != "linux" or is_torchrun() or torch.cuda.is_initialized():
        yield from run(items)
        return
    pool = ProcessPoolExecutor(count, multiprocessing.get_context("fork"), _start, (run, items))
    try:
        yield from chain.from_iterable(pool.map(_run_chunk, range(0, len(items), _CHUNK)))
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
