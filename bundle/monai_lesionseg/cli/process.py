"""Tuning of the whole process. Only a command line does this: the library leaves its caller's process alone."""

import atexit
import ctypes
import os
import platform
import sys
from typing import NoReturn

_M_TRIM_THRESHOLD, _M_MMAP_THRESHOLD = -1, -3  # From glibc's malloc.h.


def keep_freed_memory(megabytes: int) -> None:
    """Let glibc reuse freed blocks of up to this size, so that each large tensor does not fault its pages in anew."""
    if platform.libc_ver()[0] == "glibc":
        libc = ctypes.CDLL(None)
        libc.mallopt(_M_MMAP_THRESHOLD, megabytes << 20)
        libc.mallopt(_M_TRIM_THRESHOLD, 2 * megabytes << 20)


def tune_monai_bundle(megabytes: int) -> None:
    """Do the same if the process is ``python -m monai.bundle``, and not a program or server that runs a config."""
    if getattr(sys.modules["__main__"], "__package__", None) == "monai.bundle":
        keep_freed_memory(megabytes)


def share_cores_among_threads() -> None:
    """Let reading, the network and writing run side by side. Call this before torch is imported."""
    sys.setswitchinterval(0.0005)  # A thread that reads or feeds the network needs Python's lock often, and briefly.
    os.environ.setdefault("OMP_WAIT_POLICY", "PASSIVE")  # Otherwise torch's idle threads keep a core busy.


def use_huge_pages() -> None:
    """Let torch ask Linux for huge pages, as numpy does, which makes new tensors cheap. Call it before the import."""
    os.environ.setdefault("THP_MEM_ALLOC_ENABLE", "1")


def exit_at_once(code: int) -> NoReturn:
    """End the process after its exit handlers, without taking each of torch's modules apart first."""
    atexit._run_exitfuncs()
    sys.stdout.flush()
    sys.stderr.flush()
    os._exit(code)
