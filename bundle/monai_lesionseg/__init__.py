"""Lungs, infection and the infection ratio from a chest CT.

Most names load on first use, so that ``lesionseg --help`` need not wait for torch.
"""

import importlib
import sys
from pathlib import Path
from typing import TYPE_CHECKING

from monai_lesionseg.errors import InputError

# MONAI finds a bare `_target_: MSLUnet` only among the modules that are already imported. The command line, whose
# name is "-m" while `python -m` starts it, imports them later.
if TYPE_CHECKING or Path(sys.argv[0]).stem not in ("lesionseg", "-m"):
    from monai_lesionseg.networks import MSDCANet, MSLUnet
if TYPE_CHECKING:
    from monai_lesionseg.workflows.change import Change
    from monai_lesionseg.workflows.cohort import measure_mask, predict
    from monai_lesionseg.workflows.cohort_results import CaseResult, Results
    from monai_lesionseg.workflows.evaluation import evaluate
    from monai_lesionseg.workflows.pairs import change
    from monai_lesionseg.workflows.result import Result
    from monai_lesionseg.workflows.segmenter import Segmenter

__version__ = "0.2.0"

_MODULES = {
    "networks": ("MSDCANet", "MSLUnet"),
    "workflows.segmenter": ("Segmenter",),
    "workflows.result": ("Result",),
    "workflows.cohort": ("measure_mask", "predict"),
    "workflows.cohort_results": ("CaseResult", "Results"),
    "workflows.change": ("Change",),
    "workflows.pairs": ("change",),
    "workflows.evaluation": ("evaluate",),
}
__all__ = ["InputError", *(name for names in _MODULES.values() for name in names)]


def __getattr__(name: str) -> object:
    for module, names in _MODULES.items():
        if name in names:
            return getattr(importlib.import_module(f"{__name__}.{module}"), name)
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
