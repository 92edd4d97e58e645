"""The function behind each command. What it returns is printed."""

from collections.abc import Callable

from monai_lesionseg.workflows.bundles import write_shipped_bundle
from monai_lesionseg.workflows.demo import demo
from monai_lesionseg.workflows.evaluation import evaluate
from monai_lesionseg.workflows.export import export
from monai_lesionseg.workflows.prediction import measure_mask, predict
from monai_lesionseg.workflows.training import prepare, train

COMMANDS: dict[str, Callable[..., object]] = {
    "demo": demo,
    "predict": predict,
    "measure": measure_mask,
    "prepare": prepare,
    "train": train,
    "evaluate": evaluate,
    "bundle": write_shipped_bundle,
    "export": export,
}
