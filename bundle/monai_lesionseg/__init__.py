"""Lungs, infection and the infection ratio from a chest CT.

Names load on first use, so that ``lesionseg --help`` need not wait for torch.
"""

import importlib
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from monai_lesionseg.errors import InputError
    from monai_lesionseg.networks import MSDCANet, MSLUnet
    from monai_lesionseg.workflows.evaluation import evaluate
    from monai_lesionseg.workflows.prediction import measure_mask, predict
    from monai_lesionseg.workflows.results import CaseResult, Results

__version__ = "0.1.0"
__all__ = ["CaseResult", "InputError", "MSDCANet", "MSLUnet", "Results", "evaluate", "measure_mask", "predict"]

_HOMES = {
    "CaseResult": "workflows.results",
    "InputError": "errors",
    "MSDCANet": "networks",
    "MSLUnet": "networks",
    "Results": "workflows.results",
    "evaluate": "workflows.evaluation",
    "measure_mask": "workflows.prediction",
    "predict": "workflows.prediction",
}


def __getattr__(name: str) -> object:
    if name not in _HOMES:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(importlib.import_module(f"{__name__}.{_HOMES[name]}"), name)


def __dir__() -> list[str]:
    return __all__
