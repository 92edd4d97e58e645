"""Import MONAI without the parts that a command does not use, which take most of the time.

MONAI imports each of its own modules and every optional package that it finds. Only a command line trims that.
"""

import gc
import importlib
import pkgutil
import sys
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from types import ModuleType
from typing import Any

UNUSED = ("transformers",)
"""No bundle can use this, since the only network that MONAI builds with it reads text."""

UNUSED_BY_INFERENCE = (*UNUSED, "matplotlib", "matplotlib.pyplot", "scipy.signal", "torch.distributed.optim")
"""MONAI and ignite import a name or two from each of these."""

UNUSED_BY_SHIPPED_MODELS = (
    *UNUSED_BY_INFERENCE,
    *("huggingface_hub", "jsonschema", "requests", "tensorboard", "torch.utils.tensorboard"),
    *("cv2", "itk", "pandas", "skimage.morphology", "tifffile", "torchvision"),
    *("ignite.metrics", "scipy.sparse.linalg"),
)


class _StandIn(ModuleType):
    """Takes the place of a module. Calling one of its names imports the real one."""

    def __getattr__(self, name: str) -> type:
        if name.startswith("__"):
            raise AttributeError(name)

        def call(_: type, *args: Any, **kwargs: Any) -> Any:
            return getattr(importlib.import_module(self.__name__), name)(*args, **kwargs)

        return type(name, (), {"__new__": call})  # A class, since some of the names stand in type annotations.


@contextmanager
def quick_imports(deferred: Sequence[str]) -> Iterator[None]:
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


def import_core_of_monai() -> None:
    """Import MONAI without the modules that nothing asks for.

    A config can then name only MONAI's transforms, networks and inferers without their module.
    """
    walk_packages = pkgutil.walk_packages  # This is how MONAI lists the modules to import.
    pkgutil.walk_packages = lambda *_, **__: iter(())
    try:
        importlib.import_module("monai.apps")  # Its modules import each other in a circle, which must start here.
    finally:
        pkgutil.walk_packages = walk_packages
