"""What surrounds the trainer: the run's folder, its first weights, resuming, and the bundle at its end."""

import json
import logging
import time
from importlib import metadata
from pathlib import Path
from typing import Any

import torch
from ignite.engine import Events
from monai.engines import SupervisedEvaluator, SupervisedTrainer
from monai.networks import copy_model_state
from torch import distributed, nn

from monai_lesionseg import __version__
from monai_lesionseg.engines.allocator import keep_freed_memory
from monai_lesionseg.errors import InputError, reading
from monai_lesionseg.io.files import PathLike, write_bytes, write_json
from monai_lesionseg.io.weights import load_weights, read_weights, save_tensors, sha256_of
from monai_lesionseg.reports.model_card import TRAINED_LICENCE, trained_card
from monai_lesionseg.workflows.bundles import is_generated, require_empty, write_bundle
from monai_lesionseg.workflows.configs import MODEL_IDS, running_config

logger = logging.getLogger(__name__)

SCHEMA_VERSION = 1
ORIGINAL_WEIGHTS = "model_original.pt"
"""Longer than ``model.pt``, because MONAI Label serves the weights with the shortest name."""

_RECIPE_IDS = (*MODEL_IDS, "seed", "batch_size", "learning_rate", "optimizer", "finetune")


class TrainingRun:
    """One run of ``train.json``.

    Args:
        output_dir: receives ``run.json``, ``checkpoint.pt``, TensorBoard's logs and ``bundle``.
        initial_weights: the weights to fine-tune, or None to start from random ones.
        serving: the bundle that MONAI Label serves, if it started the run. Each such run gets a folder of its own,
            and its weights replace the bundle's.
    """

    def __init__(
        self,
        output_dir: PathLike,
        train_cases: list[dict[str, Any]],
        val_cases: list[dict[str, Any]],
        initial_weights: PathLike | None = None,
        serving: PathLike | None = None,
    ) -> None:
        self.initial_weights = initial_weights
        self.serving = None if serving is None else Path(serving)
        self.folder = Path(str(output_dir)) / ("" if serving is None else f"label-{time.time_ns()}")
        self.checkpoint = self.folder / "checkpoint.pt"
        self.is_writer = not distributed.is_initialized() or distributed.get_rank() == 0
        self.record: dict[str, Any] = {
            "schema_version": SCHEMA_VERSION,
            "versions": {"lesionseg": __version__} | {n: metadata.version(n) for n in ("torch", "monai", "numpy")},
            "config": json.loads(json.dumps(running_config(), default=str)),
            "initial_weights_sha256": initial_weights and sha256_of(initial_weights),
            "train": train_cases,
            "val": val_cases,
        }
        if not train_cases:
            raise InputError("There is nothing to train on. Give --dataset_dir DIR.")
        if self.serving and not is_generated(self.serving):
            raise InputError(f"{serving}: training would replace shipped weights. Serve one from `lesionseg bundle`.")
        self._check_folder()

    def __call__(self, trainer: SupervisedTrainer, evaluator: SupervisedEvaluator) -> None:
        keep_freed_memory(1000)
        network, state = evaluator.network, trainer.state  # The evaluator's has no distributed wrapper.
        if not isinstance(state.max_epochs, int) or state.max_epochs < 1:
            raise InputError(f"epochs must be a positive whole number, not {state.max_epochs!r}.")
        if self.checkpoint.exists():
            self._resume(trainer, network)
        elif self.initial_weights:
            self._start_from(self.initial_weights, network)
        if distributed.is_initialized():
            distributed.barrier()  # Every process has now seen the folder as it was.
        if self.is_writer:
            write_json(self.folder / "run.json", self.record)
            trainer.add_event_handler(Events.EPOCH_COMPLETED, self._save_checkpoint, network)
        if state.epoch < state.max_epochs:
            trainer.data_loader.steps = range(state.iteration, state.max_epochs * state.epoch_length)  # type: ignore[union-attr]
            trainer.run()
        if distributed.is_initialized():
            for buffer in network.buffers():  # Each process has kept its own batch statistics since the last step.
                distributed.broadcast(buffer, 0)
            distributed.barrier()  # The wrapper keeps Gloo's threads to the end, so let them drop the buffers now.
        if self.is_writer:
            self._finish(network, evaluator, state.epoch)

    def _check_folder(self) -> None:
        """Refuse a folder that holds another run, or files that would be overwritten, before any data is decoded."""
        if not self.checkpoint.exists():
            require_empty(self.folder / "bundle")
            return
        with reading(self.folder / "run.json", "the record of the run in that folder"):
            earlier = json.loads((self.folder / "run.json").read_bytes())
        changed = [key for key in _RECIPE_IDS if earlier["config"].get(key) != self.record["config"].get(key)]
        changed += [key for key in ("train", "initial_weights_sha256") if earlier[key] != self.record[key]]
        if changed:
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

    def _resume(self, trainer: SupervisedTrainer, network: nn.Module) -> None:
        with reading(self.checkpoint, "a checkpoint"):
            saved = torch.load(self.checkpoint, map_location="cpu", weights_only=True)
            network.load_state_dict(saved["network"])
            trainer.optimizer.load_state_dict(saved["optimizer"])
        trainer.state.epoch, trainer.state.iteration = saved["epoch"], saved["epoch"] * trainer.state.epoch_length
        logger.info("Resuming after epoch %d from %s", saved["epoch"], self.checkpoint)

    def _save_checkpoint(self, trainer: SupervisedTrainer, network: nn.Module) -> None:
        saved = {"network": network.state_dict(), "optimizer": trainer.optimizer.state_dict()}
        save_tensors(self.checkpoint, saved | {"schema_version": SCHEMA_VERSION, "epoch": trainer.state.epoch})

    def _finish(self, network: nn.Module, evaluator: SupervisedEvaluator, epochs: int) -> None:
        if self.record["val"] and evaluator.state.epoch != epochs:
            evaluator.run(epochs)
        self.record |= {"epochs": epochs, "metrics": evaluator.state.metrics}
        write_json(self.folder / "run.json", self.record)
        state = {name: tensor.cpu().contiguous() for name, tensor in network.state_dict().items()}
        card = trained_card(self.record)
        write_bundle(self.folder / "bundle", self.record["config"], state, card=card, licence=TRAINED_LICENCE)
        logger.info("The trained bundle is in %s", self.folder / "bundle")
        if self.serving:
            served = self.serving / "models/model.pt"
            if not (original := served.with_name(ORIGINAL_WEIGHTS)).exists():
                write_bytes(original, served.read_bytes())
            save_tensors(served, state)
