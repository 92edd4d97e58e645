"""The function behind each command. What it returns is printed."""

import importlib
from collections.abc import Callable
from typing import Any

from monai_lesionseg.cli.process import UNUSED_BY_INFERENCE, keep_freed_memory, quick_imports
from monai_lesionseg.errors import InputError

_HOMES = {
    "demo": "workflows.demo.demo",
    "predict": "workflows.cohort.predict",
    "measure": "workflows.cohort.measure_mask",
    "change": "workflows.pairs.change",
    "prepare": "workflows.training.prepare",
    "train": "workflows.training.train",
    "evaluate": "workflows.evaluation.evaluate",
    "evaluate --folds": "studies.cross_validation.cross_validate",
    "bundle": "workflows.bundles.write_shipped_bundle",
    "upgrade": "workflows.bundles.upgrade_bundle",
    "export": "workflows.export.export",
    "compare": "studies.comparison.compare",
    "robustness": "studies.robustness.robustness",
    "explain": "studies.explanation.explain",
    "profile": "studies.profiling.profile",
}
_ONLY_WITH_FOLDS = {"epochs": "--epochs", "recipe": "--recipe", "settings": "--set"}
_NOT_WITH_FOLDS = {"split": "--split", "ensemble": "--ensemble", "masks": "--masks", "mask_labels": "--mask-labels"}


def load(command: str, options: dict[str, Any], *, owns_process: bool) -> Callable[..., object]:
    """Import a command's function, and nothing that only other commands need."""
    if command == "evaluate":
        folds = "folds" in options
        if wrong := [flag for key, flag in (_NOT_WITH_FOLDS if folds else _ONLY_WITH_FOLDS).items() if key in options]:
            raise InputError(f"{wrong[0]} {'does not go' if folds else 'only goes'} with --folds.")
        command += " --folds" * folds
    module, _, name = _HOMES[command].rpartition(".")
    if owns_process:
        predicts = command in ("demo", "predict", "measure", "change")
        keep_freed_memory(32 if predicts else 1000)
        with quick_imports(UNUSED_BY_INFERENCE if predicts else ()):
            importlib.import_module(f"monai_lesionseg.{module}")
        if command == "predict":
            options["share"] = importlib.import_module("monai_lesionseg.cli.forks").share_among_cores
    return getattr(importlib.import_module(f"monai_lesionseg.{module}"), name)
