"""Make a task's weights: python scripts/train_weights.py DATA TASK [--ship]

It fine-tunes a teacher, and then trains both shipped networks and MONAI's stock UNet side by side on the same batches.
They start from random weights, or with `--set finetune=true` from the shipped ones.

The run goes into runs/TASK and resumes from there. Each network ends as a bundle, which scripts/check_ct.py or
scripts/check_pictures.py can judge. Only --ship replaces the weights in models/.

It needs the extra `teacher`, and downloads the pretrained model. The recipes' sizes are meant for a GPU.
"""

import argparse
import logging
import time
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path

import torch
from monai.bundle import ConfigParser
from torch import nn

from classroom import Learner, lessons
from label_ct import write_datalist
from monai_lesionseg.choices import ALL_NETWORKS, NETWORKS
from monai_lesionseg.cli.process import keep_freed_memory
from monai_lesionseg.engines import SliceBatches
from monai_lesionseg.io.weights import State, read_fitting_weights, read_weights, save_tensors
from monai_lesionseg.root import ROOT
from monai_lesionseg.workflows.bundles import bundle_configs, write_bundle
from monai_lesionseg.workflows.configs import Bundle, resolve
from monai_lesionseg.workflows.distillation import STUDENT, TEACHER, teacher_settings
from monai_lesionseg.workflows.overrides import override
from monai_lesionseg.workflows.training_history import weights_of
from monai_lesionseg.workflows.training_run import CHECKPOINT_SECONDS

FOLDERS = {"ct": "ct", "cxr": "covid-qu-ex", "breast": "busi", "polyp": "kvasir-seg", "skin": "isic2017"}
TEACHER_BATCH_SIZE = 32

logger = logging.getLogger(__name__)


@dataclass(frozen=True)
class Recipe:
    """How many augmented images the teacher and each network see, and what differs from the task's config.

    Attributes:
        start_share: a fine-tuned network ends as a mean with the weights that it started from, which have this share.
        compiled: run the networks and their loss through ``torch.compile``. A run may be resumed either way.
    """

    task: str
    teacher_images: int
    images: int
    batch_size: int = 64
    pool_batches: int = 4
    settings: Sequence[str] = ()
    pretrained: str = "facebook/dinov2-small"
    start_share: float = 0
    compiled: bool = field(default=False, repr=False)


# Shenzhen's cases are drawn often although some lack a label. Its many normal chests must not teach "no infection".
WITH_SHENZHEN = "train#dataloader#partial_weight=0.6", "healthy_weight=1.5", "loss#empty_weight=0.1"
RECIPES = {
    "ct": Recipe("ct", 0, 483_000, pool_batches=12),
    "cxr": Recipe("cxr", 51_000, 281_000, settings=WITH_SHENZHEN),
    "breast": Recipe("breast", 31_000, 215_000),
    "polyp": Recipe("polyp", 46_000, 311_000),
    "skin": Recipe("skin", 41_000, 494_000),
}


def teach(
    pools: SliceBatches,
    learners: Mapping[str, Learner],
    images: int,
    batch_size: int,
    checkpoint: Path,
    teacher: nn.Module | None = None,
) -> None:
    """Show the learners so many images, going on from the checkpoint if there is one."""
    count, start, saved_at = max(1, images // pools.batch_size), 0, time.monotonic()
    if checkpoint.exists():
        stored = torch.load(checkpoint, "cpu", weights_only=True)
        start = stored["done"]
        for name, learner in learners.items():
            learner.load_state_dict(stored["learners"][name])
    shares = ((number + 0.5) / count for number in range(start, count))
    for done, _ in enumerate(lessons(pools, list(learners.values()), shares, batch_size, teacher), start + 1):
        if done == count or time.monotonic() - saved_at > CHECKPOINT_SECONDS:
            states = {name: learner.state_dict() for name, learner in learners.items()}
            save_tensors(checkpoint, {"done": done, "learners": states})
            logger.info("%s: %d of %d images", ", ".join(learners), done * pools.batch_size, count * pools.batch_size)
            saved_at = time.monotonic()


def first_start(path: Path, plan: str, weights: Mapping[str, State]) -> Mapping[str, State]:
    """The weights that this run started from, even if the shipped ones have been replaced since."""
    if not path.exists():
        save_tensors(path, {"plan": plan, "weights": weights})
    stored = torch.load(path, "cpu", weights_only=True)
    if stored["plan"] != plan:
        raise SystemExit(f"{path.parent}: it is of another recipe, {stored['plan']}. Choose another output folder.")
    return dict(stored["weights"])


def train_networks(recipe: Recipe, sources: Sequence[Path], output: Path, networks: Sequence[str]) -> None:
    """Leave a bundle in ``output`` for the teacher and for each network, under its name."""
    if recipe.compiled and recipe.teacher_images:  # A student's features are read by hooks that change at each step.
        raise SystemExit("A run with a teacher cannot be compiled. Leave out --compile, or give --teacher-images 0.")

    def opened(network: str, *overlays: Path, settings: Sequence[str] = ()) -> ConfigParser:
        bundle = Bundle.choose(recipe.task, network, trained=False).under(*overlays)
        pool_size = recipe.pool_batches * recipe.batch_size
        parser = bundle.open("train.json", dataset_dir=sources, output_dir=output, batch_size=pool_size)
        for setting in (*recipe.settings, *settings):
            override(parser, setting)
        return parser

    parsers = {network: opened(network) for network in networks}
    torch.manual_seed(parsers[networks[0]]["seed"])
    pools, teacher = resolve(parsers[networks[0]], "train#dataloader"), None
    learners = {name: Learner(parser) for name, parser in parsers.items()}
    trained = {name: learner.network for name, learner in learners.items()}
    shipped = {
        name: read_fitting_weights(trained[name], resolve(parser, "weights"))
        for name, parser in parsers.items()
        if name in NETWORKS and resolve(parser, "finetune")
    }
    # The start's share can be chosen after the run, so it is no part of the plan.
    plan = f"{replace(recipe, start_share=0)} for {networks} on {[own.name for own in sources]}"
    starts = first_start(output / "start.pt", plan, shipped)
    for name, start in starts.items():
        trained[name].load_state_dict(start)
    if recipe.teacher_images:
        parser = parsers["teacher"] = opened(networks[0], TEACHER, settings=teacher_settings(recipe.pretrained))
        learner = Learner(parser, graphed=False)
        learner.network.start_from(parser["pretrained"])
        teach(pools, {"teacher": learner}, recipe.teacher_images, TEACHER_BATCH_SIZE, output / "teacher.pt")
        teacher = trained["teacher"] = learner.network.eval()
        if recipe.task != "ct":  # A blend of two slices has no HU.
            pools.augmentation = resolve(opened(networks[0], STUDENT), "train#dataloader#augmentation")
    if recipe.compiled:
        for learner in learners.values():
            learner.network.compile(dynamic=False)
            learner.loss.compile(dynamic=False)
    teach(pools, learners, recipe.images, recipe.batch_size, output / "networks.pt", teacher)

    licence = (ROOT / "models" / recipe.task / "LICENSE").read_text("utf-8")
    for name, network in trained.items():
        state = dict(weights_of(network))
        for key, old in starts.get(name, {}).items():
            if old.is_floating_point():
                state[key].lerp_(old.to(state[key]), recipe.start_share)
        # Kernels are nearly all of the size. Batch statistics stay in single precision, where they cannot overflow.
        state = {key: value.half() if value.ndim == 4 else value for key, value in state.items()}
        card = f"# {name}\n\nTrained by `{recipe}`.\n"
        write_bundle(output / name, bundle_configs(parsers[name].get()), state, card=card, licence=licence)


def add_recipe_options(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--images", type=int, help="how many each network sees, instead of the recipe's number")
    parser.add_argument("--teacher-images", type=int, help="the same for the teacher; 0 trains without one")
    parser.add_argument("--batch-size", type=int, help="a short run learns more from smaller batches")
    parser.add_argument("--start-share", type=float, help="end as a mean with the weights that were fine-tuned")
    parser.add_argument("--compile", dest="compiled", action="store_true", help="for hours on a CPU; needs g++")
    parser.add_argument("--set", dest="settings", action="append", default=[], metavar="ID=VALUE")


def changed(recipe: Recipe, options: argparse.Namespace) -> Recipe:
    names = "images", "teacher_images", "batch_size", "start_share", "compiled"
    given = {name: value for name in names if (value := getattr(options, name)) is not None}
    return replace(recipe, settings=[*recipe.settings, *options.settings], **given)


def prepare_process() -> None:
    """Show the progress of training, and keep the memory that each step frees."""
    logging.basicConfig(format="%(message)s")
    logger.setLevel(logging.INFO)
    keep_freed_memory(megabytes=1000)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("data", type=Path, help="the folder with the data sets")
    parser.add_argument("task", choices=RECIPES)
    parser.add_argument("--output", type=Path)
    parser.add_argument("--networks", nargs="+", choices=ALL_NETWORKS, default=[*NETWORKS, "unet"])
    parser.add_argument("--without-shenzhen", action="store_true", help="keep that hospital's X-rays for a check")
    parser.add_argument("--ship", action="store_true", help="replace the shipped weights")
    add_recipe_options(parser)
    options = parser.parse_args()
    prepare_process()
    task, output = options.task, options.output or Path("runs", options.task)
    sources = [write_datalist(options.data, output / "labels") if task == "ct" else options.data / FOLDERS[task]]
    sources += [options.data / "shenzhen"] * (task == "cxr" and not options.without_shenzhen)
    train_networks(changed(RECIPES[task], options), sources, output, options.networks)
    for network in options.networks:
        if options.ship and network in NETWORKS:
            shipped = resolve(Bundle.choose(task, network).open(), "weights")
            save_tensors(Path(shipped), read_weights(output / network / "models/model.pt"))


if __name__ == "__main__":
    main()
