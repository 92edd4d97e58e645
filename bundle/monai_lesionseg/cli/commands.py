"""The function behind each command. What it returns is printed."""

import importlib
from collections.abc import Callable
from typing import Any

from monai_lesionseg.cli import imports, process
from monai_lesionseg.errors import InputError

_HOMES = {
    "demo": "workflows.demo.demo",
    "predict": "workflows.cohort.predict",
    "measure": "workflows.cohort.measure_mask",
    "change": "workflows.pairs.change",
    "prepare": "workflows.training.prepare",
    "train": "workflows.training.train",
    "train --teacher": "workflows.distillation.distil",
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
_PREDICTING = ("demo", "predict", "measure", "change")
_ONLY_WITH_FOLDS = {"epochs": "--epochs", "recipe": "--recipe", "settings": "--set"}
_NOT_WITH_FOLDS = {"split": "--split", "ensemble": "--ensemble", "masks": "--masks", "mask_labels": "--mask-labels"}


def load(command: str, options: dict[str, Any], *, owns_process: bool) -> Callable[..., object]:
    """Import a command's function, and nothing that only other commands need."""
    if command == "evaluate":
        folds = "folds" in options
        if wrong := [flag for key, flag in (_NOT_WITH_FOLDS if folds else _ONLY_WITH_FOLDS).items() if key in options]:
            raise InputError(f"{wrong[0]} {'does not go' if folds else 'only goes'} with --folds.")
        command += " --folds" * folds
    command += " --teacher" * ("teacher" in options)
    module, _, name = _HOMES[command].rpartition(".")
    if owns_process and command in _PREDICTING:
        _start_predicting(command, f"monai_lesionseg.{module}", options)
    elif owns_process:
        process.keep_freed_memory(1000)
        with imports.quick_imports(imports.UNUSED):
            importlib.import_module(f"monai_lesionseg.{module}")
    return getattr(importlib.import_module(f"monai_lesionseg.{module}"), name)


def _start_predicting(command: str, module: str, options: dict[str, Any]) -> None:
    """Import the command's module, and use both that time and the cores for its cases."""
    process.keep_freed_memory(32)
    process.use_huge_pages()
    process.share_cores_among_threads()
    is_shipped = "bundle" not in options
    first = {"predict": options.get("inputs", [None])[0], "measure": options.get("image")}.get(command)
    with imports.quick_imports(imports.UNUSED_BY_SHIPPED_MODELS if is_shipped else imports.UNUSED_BY_INFERENCE):
        ahead = first and importlib.import_module("monai_lesionseg.cli.read_ahead").ReadAhead(first)
        if is_shipped:
            imports.import_core_of_monai()
        importlib.import_module(module)
    if ahead:
        from monai_lesionseg.cli.forks import share_among_cores

        options["share"] = lambda run, items: share_among_cores(run, ahead.offer(items))
