"""Tuning of the whole process. Only a command line does this: the library leaves its caller's process alone."""

import ctypes
import gc
import importlib
import platform
import sys
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from types import ModuleType
from typing import Any

UNUSED_BY_INFERENCE = ("matplotlib", "matplotlib.pyplot", "scipy.signal", "torch.distributed.optim")
"""MONAI and ignite import a name or two from each of these modules, which takes over a third of the start-up."""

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


class _StandIn(ModuleType):
    """Takes the place of a module. Calling one of its names imports the real one."""

    def __getattr__(self, name: str) -> type:
        if name.startswith("__"):
            raise AttributeError(name)

        def call(_: type, *args: Any, **kwargs: Any) -> Any:
            return getattr(importlib.import_module(self.__name__), name)(*args, **kwargs)

        return type(name, (), {"__new__": call})  # A class, since some of the names stand in type annotations.


@contextmanager
def quick_imports(deferred: Sequence[str] = ()) -> Iterator[None]:
    """Import without the ``deferred`` modules, and keep the garbage collector away from what is imported."""
    stand_ins = {name: _StandIn(name) for name in deferred if name not in sys.modules}
    sys.modules.update(stand_ins)
    gc.disable()
    try:
        yield
    finally:
        for name in stand_ins:
            del sys.modules[name]
        gc.freeze()
        gc.enable()
