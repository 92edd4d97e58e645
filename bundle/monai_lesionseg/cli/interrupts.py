"""Make Ctrl-C end the command, whatever a library does with the exception."""

import os
import signal
import sys
import threading
from collections.abc import Iterator
from contextlib import contextmanager

MESSAGE, EXIT_CODE = "lesionseg: interrupted. The same command takes up the rest.", 130

_SECONDS_TO_TIDY_UP = 4


@contextmanager
def sure_interrupts() -> Iterator[None]:
    """Raise ``KeyboardInterrupt`` as usual, and end the process if it is still there a moment later.

    Python drops the exception if it is raised in a finaliser, and some imports drop it or turn it into another.
    Files are written atomically, so ending at any point loses nothing that was finished.
    """
    interrupted = threading.Event()

    def interrupt(*_: object) -> None:
        interrupted.set()
        timer = threading.Timer(_SECONDS_TO_TIDY_UP, _end_process)
        timer.daemon = True
        timer.start()
        raise KeyboardInterrupt

    if signal.getsignal(signal.SIGINT) is signal.default_int_handler:  # A background job ignores the signal.
        signal.signal(signal.SIGINT, interrupt)
    try:
        yield
    finally:
        if interrupted.is_set():
            raise KeyboardInterrupt


def _end_process() -> None:
    print(MESSAGE, file=sys.stderr, flush=True)
    os._exit(EXIT_CODE)
