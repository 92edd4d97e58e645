"""What surrounds the trainer: the run's folder, its first weights, resuming, and the bundle at its end."""

import inspect
import json
import logging
import time
from collections.abc import Mapping, Sequence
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
from monai_lesionseg.transforms import LoadOwnScand
from monai_lesionseg.workflows.bundles import bundle_configs, is_generated, require_empty, steps_of, write_bundle
from monai_lesionseg.workflows.configs import ROOT, needed_by
from monai_lesionseg.workflows.likeness import keep_likeness, learn_likeness
from monai_lesionseg.workflows.own_limits import OwnLimits
from monai_lesionseg.workflows.released_runs import RECORD_VERSION, in_todays_form, read_record
from monai_lesionseg.workflows.segmenter import Model
from monai_lesionseg.workflows.training_history import History, weights_of
from monai_lesionseg.workflows.training_notes import describe_plan, describe_split, draw_run

logger = logging.getLogger(__name__)

CHECKPOINT_VERSION = 1
CHECKPOINT_SECONDS = 30
ORIGINAL_WEIGHTS = "model_original.pt"
"""Longer than ``model.pt``, because MONAI Label serves the weights with the shortest name."""

_MAY_CHANGE_ON_RESUMING = ("epochs", "val_interval", "keep_best", "trained_network")


class TrainingRun:
    """One run of ``train.json``.

    Args:
        output_dir: receives ``run.json``, ``checkpoint.pt``, two pictures, TensorBoard's logs and ``bundle``.
        test_cases: those that the run sets aside, and only checks.
        preprocessing: what the training cases pass through, and prediction will.
        keep_best: the bundle gets the weights of the epoch that scored best, and not those of the last.
        initial_weights: the weights to fine-tune, or None to start from random ones.
        serving: the bundle that MONAI Label serves, if it started the run. Each such run gets a folder of its own,
            and its weights replace the bundle's.
        config: the whole config with its overlays and overrides, which ``lesionseg train`` hands over.
    """

    def __init__(
        self,
        output_dir: PathLike,
        train_cases: Sequence[dict[str, Any]],
        val_cases: Sequence[dict[str, Any]],
        test_cases: Sequence[dict[str, Any]],
        model: Model,
        preprocessing: Any,
        epochs: int,
        keep_best: bool = True,
        initial_weights: PathLike | None = None,
        serving: PathLike | None = None,
        config: Mapping[str, Any] | None = None,
    ) -> None:
        if not isinstance(epochs, int) or epochs < 1:
            raise InputError(f"epochs must be a positive whole number, not {epochs!r}.")
        self.model, self.keep_best, self.initial_weights = model, keep_best, initial_weights
        self.history, self.admit = History(model.regions.names), OwnLimits(model)
        config = {key: value for key, value in (config or parser_of_monai_bundle().get()).items() if key != "_meta_"}
        self.serving = None if serving is None else Path(serving)
        self.folder = Path(str(output_dir)) / ("" if serving is None else f"label-{time.time_ns()}")
        self.checkpoint = self.folder / "checkpoint.pt"
        self.is_writer = bool(train_cases) and (not distributed.is_initialized() or distributed.get_rank() == 0)
        self.record: dict[str, Any] = {
            "schema_version": RECORD_VERSION,
            "versions": {"lesionseg": __version__} | {own.__name__: own.__version__ for own in (torch, monai, numpy)},
            "config": json.loads(json.dumps(config, default=str)),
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
        several = next((case for case in train_cases if "further_images" in case), None)
        if several and not isinstance(model.load_scan, LoadOwnScand):
            raise InputError(
                f"{several['image']}: it is one of several channels, and a {model.subject} has one. "
                "Leave out --task, --bundle and --finetune, and the settings are planned from the data."
            )
        self._check_folder()
        self.configs = bundle_configs(self.record["config"])
        self.record["plan"] = describe_plan(model, config["batch_size"])
        for line in [*self.record["plan"], describe_split(train_cases, val_cases, test_cases)] * self.is_writer:
            logger.info("%s", line)

    def __call__(self, trainer: SupervisedTrainer, evaluator: SupervisedEvaluator) -> None:
        if not self.record["train"]:
            raise InputError("There is nothing to train on. Give --dataset_dir DIR.")
        network, history = evaluator.network, self.history  # The evaluator's has no distributed wrapper.
        state: Any = trainer.state
        epoch = SimpleNamespace(state_dict=lambda: state.epoch, load_state_dict=partial(setattr, state, "epoch"))
        self._saved: dict[str, Any] = {"network": network, "optimizer": trainer.optimizer, "epoch": epoch}
        if self.checkpoint.exists():
            with reading(self.checkpoint, "a checkpoint"):
                CheckpointLoader(str(self.checkpoint), self._saved, map_location={"cuda:0": "cpu"})(trainer)
                # Earlier releases kept no history, and MONAI's loader takes no part that may be missing.
                history.load_state_dict(torch.load(self.checkpoint, "cpu", weights_only=True).get("history", {}))
            state.iteration = state.epoch * state.epoch_length
            how = ", with the model and recipe that an earlier release recorded" * self.record["by_earlier_release"]
            logger.info("Resuming after epoch %d from %s%s", state.epoch, self.checkpoint, how)
        elif self.initial_weights:
            self._start_from(self.initial_weights, network)
        if distributed.is_initialized():
            distributed.barrier()  # Every process has now seen the folder as it was.
        if self.is_writer:
            write_json(self.folder / "run.json", self.record)
            self._saved_at = time.monotonic()
            evaluator.add_event_handler(Events.COMPLETED, history.add_validation)
            trainer.add_event_handler(Events.EPOCH_COMPLETED, history.add_loss)
            trainer.add_event_handler(Events.EPOCH_COMPLETED, self._keep_checkpoint)
        if state.epoch < state.max_epochs:
            trainer.data_loader.steps = range(state.iteration, state.max_epochs * state.epoch_length)  # type: ignore[union-attr]
            trainer.run()
        if self.is_writer:
            self._finish(evaluator, state.epoch)
        if distributed.is_initialized():
            for tensor in network.state_dict().values():  # Every process ends with the bundle's weights.
                distributed.broadcast(tensor, 0)
            distributed.barrier()  # The wrapper keeps Gloo's threads to the end, so let them drop the tensors now.

    def _keep_checkpoint(self, trainer: SupervisedTrainer) -> None:
        """MONAI's saver neither writes atomically nor goes by the clock, and an epoch can be shorter than a save."""
        if trainer.state.epoch == trainer.state.max_epochs or time.monotonic() - self._saved_at >= CHECKPOINT_SECONDS:
            states = {name: part.state_dict() for name, part in (self._saved | {"history": self.history}).items()}
            save_tensors(self.checkpoint, states | {"schema_version": CHECKPOINT_VERSION})
            self._saved_at = time.monotonic()

    def _check_folder(self) -> None:
        """Refuse a folder that holds another run, or files that would be overwritten, before any data is decoded."""
        if (stored := read_record(self.folder)) is None:
            require_empty(self.folder / "bundle")
            return
        self.record["by_earlier_release"] = stored["by_earlier_release"]
        is_shipped = self.initial_weights and Path(self.initial_weights).resolve().is_relative_to(ROOT / "models")
        if stored["by_earlier_release"] and is_shipped:
            self.record["initial_weights_sha256"] = stored["initial_weights_sha256"]  # Others were shipped then.
        old, new = (
            needed_by(record["config"], ["model", "train"])
            | {"cases": [case | {"channel_names": None} for case in record["train"]]}  # Earlier releases had none.
            | {"initial weights": record["initial_weights_sha256"]}
            for record in (in_todays_form(stored, self.record), self.record)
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

    def _finish(self, evaluator: SupervisedEvaluator, epochs: int) -> None:
        history, kept = self.history, epochs
        if self.record["val"] and epochs not in history.metrics:
            evaluator.run(epochs)
        if self.keep_best and history.best_epoch:
            kept = history.best_epoch
            evaluator.network.load_state_dict(history.best_weights)
        choice = "the best in validation" if self.keep_best and history.best_epoch else "the last"
        self.record |= {
            "epochs": epochs,
            "kept_epoch": kept,
            "kept_as": choice,
            "metrics": history.metrics.get(kept, {}),
        }
        write_json(self.folder / "run.json", self.record)
        self.admit.widen(self.configs)
        self.configs["metadata.json"] |= {key: self.record[key] for key in ("plan", "epochs", "kept_epoch")}
        bundle, state = self.folder / "bundle", weights_of(evaluator.network)
        write_bundle(bundle, self.configs, state, card=trained_card(self.record), licence=TRAINED_LICENCE)
        cases = [*self.record["train"], *self.record["val"]]
        likeness = None  # Weights for tiles take pictures of any extent, and a thumbnail shows those at any scale.
        if self.record["config"]["grid_size"] is not None:
            likeness = learn_likeness(cases, self.model.load_scan, self.model.subject, self.initial_weights)
        keep_likeness(likeness, bundle)
        logger.info("The trained bundle is in %s. It holds epoch %d of %d, %s.", bundle, kept, epochs, choice)
        if self.serving:
            served = self.serving / "models/model.pt"
            if not (original := served.with_name(ORIGINAL_WEIGHTS)).exists():
                write_bytes(original, served.read_bytes())
            save_tensors(served, state)
            keep_likeness(likeness, self.serving)
        for name, picture in draw_run(self.model, evaluator, history, kept, self.record["train"]).items():
            write_bytes(self.folder / name, picture)


def parser_of_monai_bundle() -> ConfigParser:
    """The parser that ``monai.bundle`` is running, whose config has the overlays and overrides that it was given.

    No config line can hand that over. MONAI builds every ``_target_`` within whatever a line refers to, macros
    included, and an expression sees only imports and finished values. Without this, an override of the network or of
    a transform would be missing from the trained bundle, and a plan could not be applied.
    """
    for caller in inspect.stack(0):
        if isinstance(parser := caller.frame.f_locals.get("self"), ConfigParser):
            return parser
    raise RuntimeError("Give TrainingRun its config.")
