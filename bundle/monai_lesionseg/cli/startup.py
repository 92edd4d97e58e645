"""A short start-up. Importing MONAI takes longer than segmenting a scan."""

import gc
import importlib
import sys
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from types import ModuleType
from typing import Any

UNUSED_BY_INFERENCE = ("matplotlib", "matplotlib.pyplot", "scipy.signal", "torch.distributed.optim")
"""MONAI and ignite import a name or two from each, which takes over a third of the start-up."""


class _Deferred(ModuleType):
    """Stands in for a module. Calling one of its names imports the real one."""

    def __getattr__(self, name: str) -> type:
        if name.startswith("__"):
            raise AttributeError(name)

        def call(_: type, *args: Any, **kwargs: Any) -> Any:
            return getattr(importlib.import_module(self.__name__), name)(*args, **kwargs)

        return type(name, (), {"__new__": call})  # A class, since some of the names stand in type annotations.


@contextmanager
def quick_imports(deferred: Sequence[str] = ()) -> Iterator[None]:
    """Import without the ``deferred`` modules, and with no collecting of garbage among what is imported."""
    stand_ins = {name: _Deferred(name) for name in deferred if name not in sys.modules}
    sys.modules.update(stand_ins)
    gc.disable()
    try:
        yield
    finally:
        for name in stand_ins:
            del sys.modules[name]
        gc.freeze()
        gc.enable()
