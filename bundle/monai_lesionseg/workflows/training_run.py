"""What surrounds the trainer: the run's folder, its first weights, resuming, and the bundle at its end."""

import inspect
import json
import logging
import time
from collections.abc import Mapping
from functools import partial
from pathlib import Path
from types import SimpleNamespace
from typing import Any

import monai
import numpy
import torch
from ignite.engine import Events
from monai.bundle import ConfigParser
from monai.engines import SupervisedEvaluator, SupervisedTrainer
from monai.handlers import CheckpointLoader
from monai.networks import copy_model_state
from monai.transforms import RandomizableTrait
from torch import distributed, nn

from monai_lesionseg import __version__
from monai_lesionseg.errors import InputError, reading
from monai_lesionseg.io.files import PathLike, write_bytes, write_json
from monai_lesionseg.io.weights import load_weights, read_weights, save_tensors, sha256_of
from monai_lesionseg.reports.model_card import TRAINED_LICENCE, trained_card
from monai_lesionseg.workflows.bundles import bundle_configs, is_generated, require_empty, steps_of, write_bundle
from monai_lesionseg.workflows.configs import needed_by
from monai_lesionseg.workflows.migration import migrate_record

logger = logging.getLogger(__name__)

RECORD_VERSION, CHECKPOINT_VERSION = 2, 1
CHECKPOINT_SECONDS = 30
ORIGINAL_WEIGHTS = "model_original.pt"
"""Longer than ``model.pt``, because MONAI Label serves the weights with the shortest name."""

_MAY_CHANGE_ON_RESUMING = ("epochs", "val_interval", "trained_network")


class TrainingRun:
    """One run of ``train.json``.

    Args:
        output_dir: receives ``run.json``, ``checkpoint.pt``, TensorBoard's logs and ``bundle``.
        preprocessing: what the training cases pass through, and prediction will.
        initial_weights: the weights to fine-tune, or None to start from random ones.
        serving: the bundle that MONAI Label serves, if it started the run. Each such run gets a folder of its own,
            and its weights replace the bundle's.
        config: the whole config with its overlays and overrides, which ``lesionseg train`` hands over.
    """

    def __init__(
        self,
        output_dir: PathLike,
        train_cases: list[dict[str, Any]],
        val_cases: list[dict[str, Any]],
        preprocessing: Any,
        initial_weights: PathLike | None = None,
        serving: PathLike | None = None,
        config: Mapping[str, Any] | None = None,
    ) -> None:
        self.initial_weights = initial_weights
        self.serving = None if serving is None else Path(serving)
        self.folder = Path(str(output_dir)) / ("" if serving is None else f"label-{time.time_ns()}")
        self.checkpoint = self.folder / "checkpoint.pt"
        self.is_writer = bool(train_cases) and (not distributed.is_initialized() or distributed.get_rank() == 0)
        self.record: dict[str, Any] = {
            "schema_version": RECORD_VERSION,
            "versions": {"lesionseg": __version__} | {own.__name__: own.__version__ for own in (torch, monai, numpy)},
            "config": json.loads(json.dumps(dict(config or _config_of_monai_bundle()), default=str)),
            "train": train_cases,
            "val": val_cases,
        }
        if not train_cases:  # MONAI builds a trainer without data to check a bundle's properties.
            return
        self.record["initial_weights_sha256"] = initial_weights and sha256_of(initial_weights)
        if self.serving and not is_generated(self.serving):
            raise InputError(f"{serving}: training would replace shipped weights. Serve one from `lesionseg bundle`.")
        is_random = any(isinstance(step, RandomizableTrait) for step in steps_of(preprocessing))
        if is_random or self.record["config"]["train"]["dataset"]["transform"] != "@train::preprocessing":
            raise InputError(
                "Prediction repeats what training does to an image. So add a fixed step to `preprocessing`, and a "
                "random one to `augmentation`."
            )
        self._check_folder()
        self.configs = bundle_configs(self.record["config"])

    def __call__(self, trainer: SupervisedTrainer, evaluator: SupervisedEvaluator) -> None:
        network, state = evaluator.network, trainer.state  # The evaluator's has no distributed wrapper.
        if not self.record["train"]:
            raise InputError("There is nothing to train on. Give --dataset_dir DIR.")
        if not isinstance(state.max_epochs, int) or state.max_epochs < 1:
            raise InputError(f"epochs must be a positive whole number, not {state.max_epochs!r}.")
        epoch = SimpleNamespace(state_dict=lambda: state.epoch, load_state_dict=partial(setattr, state, "epoch"))
        saved = {"network": network, "optimizer": trainer.optimizer, "epoch": epoch}
        if self.checkpoint.exists():
            with reading(self.checkpoint, "a checkpoint"):
                CheckpointLoader(str(self.checkpoint), saved, map_location={"cuda:0": "cpu"})(trainer)
            state.iteration = state.epoch * state.epoch_length
            logger.info("Resuming after epoch %d from %s", state.epoch, self.checkpoint)
        elif self.initial_weights:
            self._start_from(self.initial_weights, network)
        if distributed.is_initialized():
            distributed.barrier()  # Every process has now seen the folder as it was.
        if self.is_writer:
            write_json(self.folder / "run.json", self.record)
            self._saved_at = time.monotonic()
            trainer.add_event_handler(Events.EPOCH_COMPLETED, self._keep_checkpoint, trainer, saved)
        if state.epoch < state.max_epochs:
            trainer.data_loader.steps = range(state.iteration, state.max_epochs * state.epoch_length)  # type: ignore[union-attr]
            trainer.run()
        if distributed.is_initialized():
            for buffer in network.buffers():  # Each process has kept its own batch statistics since the last step.
                distributed.broadcast(buffer, 0)
            distributed.barrier()  # The wrapper keeps Gloo's threads to the end, so let them drop the buffers now.
        if self.is_writer:
            self._finish(network, evaluator, state.epoch)

    def _keep_checkpoint(self, trainer: SupervisedTrainer, saved: Mapping[str, Any]) -> None:
        """MONAI's saver neither writes atomically nor goes by the clock, and an epoch can be shorter than a save."""
        if trainer.state.epoch == trainer.state.max_epochs or time.monotonic() - self._saved_at >= CHECKPOINT_SECONDS:
            states = {name: part.state_dict() for name, part in saved.items()}
            save_tensors(self.checkpoint, states | {"schema_version": CHECKPOINT_VERSION})
            self._saved_at = time.monotonic()

    def _check_folder(self) -> None:
        """Refuse a folder that holds another run, or files that would be overwritten, before any data is decoded."""
        if not self.checkpoint.exists():
            require_empty(self.folder / "bundle")
            return
        with reading(self.folder / "run.json", "the record of the run in that folder"):
            earlier = migrate_record(json.loads((self.folder / "run.json").read_bytes()), self.record)
        old, new = (
            needed_by(record["config"], ["model", "train"])
            | {"cases": record["train"]}
            | {"initial weights": record["initial_weights_sha256"]}
            for record in (earlier, self.record)
        )
        if changed := [key for key in old | new if old.get(key) != new.get(key) and key not in _MAY_CHANGE_ON_RESUMING]:
            raise InputError(
                f"{self.folder}: it holds a run that differs in {', '.join(changed)}. "
                "Repeat that run's options to resume it, or choose another output folder."
            )
        if (self.folder / "bundle/models" / ORIGINAL_WEIGHTS).exists():
            raise InputError(f"{self.folder / 'bundle'}: MONAI Label has trained it since. Move it away first.")

    def _start_from(self, weights: PathLike, network: nn.Module) -> None:
        if self.serving:
            load_weights(network, weights, next(network.parameters()).device)
            return
        # Other labels or channels change the shape of the first and last layers, which then start afresh.
        _, copied, fresh = copy_model_state(network, read_weights(weights))
        if len(fresh) > 0.1 * len(copied):
            raise InputError(f"{weights}: the weights do not fit the network {type(network).__name__}.")
        logger.info("Fine-tuning %s; starting afresh: %s", weights, ", ".join(fresh) or "nothing")

    def _finish(self, network: nn.Module, evaluator: SupervisedEvaluator, epochs: int) -> None:
        if self.record["val"] and evaluator.state.epoch != epochs:
            evaluator.run(epochs)
        self.record |= {"epochs": epochs, "metrics": evaluator.state.metrics}
        write_json(self.folder / "run.json", self.record)
        state = {name: tensor.cpu().contiguous() for name, tensor in network.state_dict().items()}
        write_bundle(
            self.folder / "bundle", self.configs, state, card=trained_card(self.record), licence=TRAINED_LICENCE
        )
        logger.info("The trained bundle is in %s", self.folder / "bundle")
        if self.serving:
            served = self.serving / "models/model.pt"
            if not (original := served.with_name(ORIGINAL_WEIGHTS)).exists():
                write_bytes(original, served.read_bytes())
            save_tensors(served, state)


def _config_of_monai_bundle() -> dict[str, Any]:
    """The config that ``monai.bundle`` is running, with the overlays and overrides that it was given.

    MONAI builds every ``_target_`` before it passes a part of a config on, so no config line can hand over its own
    text. Without this, an override of the network or of a transform would be missing from the trained bundle.
    """
    for caller in inspect.stack(0):
        if isinstance(parser := caller.frame.f_locals.get("self"), ConfigParser):
            return {key: value for key, value in parser.get().items() if key != parser.meta_key}
    raise RuntimeError("Give TrainingRun its config.")
