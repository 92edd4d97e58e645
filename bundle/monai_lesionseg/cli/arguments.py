"""The command line's arguments. Each is named as in the function that its command calls, which holds its default."""

import argparse
from collections.abc import Sequence
from pathlib import Path

from monai_lesionseg import __version__
from monai_lesionseg.choices import ALL_NETWORKS, DEFAULT_TASK, NETWORKS, RECIPES, RUNTIMES, TASKS

Parser = argparse.ArgumentParser

_STUDY_OUTPUT = "folder for the table and the figure"


def build_parser() -> Parser:
    parser = Parser(
        prog="lesionseg", description="Lungs, infection and the infection ratio from a chest CT. Research use only."
    )
    parser.add_argument("--version", action="version", version=__version__)
    commands = parser.add_subparsers(dest="command", required=True, metavar="COMMAND")

    def command(name: str, summary: str, output: str, default: Path | None = None) -> Parser:
        sub = commands.add_parser(
            name, help=summary, description=summary, allow_abbrev=False, argument_default=argparse.SUPPRESS
        )
        sub.add_argument(
            "-o", "--output", type=Path, required=default is None, default=default, metavar="PATH", help=output
        )
        return sub

    command("demo", "run on a generated chest phantom", "folder for the results (default: demo)", Path("demo"))

    predict = command("predict", "segment and measure scans", "folder for the results")
    predict.add_argument(
        "inputs", type=Path, nargs="+", metavar="INPUT",
        help="a file, a DICOM series, a folder or zip of either, or a CSV with the columns case and path",
    )  # fmt: skip
    predict.add_argument("--lung-mask", type=Path, metavar="MASK", help="use this instead of the predicted lung")
    predict.add_argument("--tile", action="store_true", help="sliding windows at the image's own resolution")
    _add_insist(predict)
    _add_report(predict)
    _add_model(predict)
    _add_runtime(predict)
    _add_members(predict)

    measure = command("measure", "write the report from a mask that a person corrected", "folder for the results")
    measure.add_argument(
        "image", type=Path, metavar="IMAGE", help="a scan, or a CSV with the columns case, path and mask"
    )
    measure.add_argument(
        "mask", type=Path, nargs="?", default=None, metavar="MASK",
        help="1 left lung, 2 right lung, 3 infection; or a .seg.nrrd, a DICOM SEG, or a folder with a file a region",
    )  # fmt: skip
    _add_report(measure)

    change = command("change", "compare a follow-up CT with its baseline", "folder for the results")
    change.add_argument(
        "before", type=Path, metavar="BEFORE",
        help="a scan or the folder of its results, or a CSV with the columns case, before and after",
    )  # fmt: skip
    change.add_argument("after", type=Path, nargs="?", default=None, metavar="AFTER", help="the same patient, later")
    _add_rescale(change)
    _add_model(change, tasks=False)
    _add_runtime(change)

    _add_dataset(command("prepare", "list data sets as one datalist, split by patient", "the datalist to write"))

    train = command("train", "train or fine-tune a network", "folder of the run, which resumes if it is there")
    _add_dataset(train)
    _add_model(train, ALL_NETWORKS)
    _add_device(train)
    _add_training(train)
    train.add_argument("--finetune", action="store_true", help="start from the shipped weights, or those of --bundle")
    train.add_argument(
        "--teacher", metavar="NAME",
        help="learn from a DINOv2 model, such as facebook/dinov2-small or a folder, or from an earlier run's teacher",
    )  # fmt: skip
    train.add_argument("--own-labels", action="store_true", help="learn the datalist's labels, not the task's")
    train.add_argument(
        "--overlay", dest="overlays", action="append", type=Path, metavar="FILE",
        help="a JSON or YAML file whose ids replace those of the config",
    )  # fmt: skip
    train.add_argument("--tile", action="store_true", help="train on windows at the images' own resolution")

    evaluate = command("evaluate", "score weights, or masks, on a labelled data set", "folder for tables and figures")
    _add_dataset(evaluate, split=True)
    _add_model(evaluate, ALL_NETWORKS)
    _add_runtime(evaluate)
    _add_members(evaluate)
    evaluate.add_argument("--masks", type=Path, metavar="DIR", help="score another tool's masks, named as the cases")
    evaluate.add_argument("--mask-labels", type=labels, metavar="1=lung,2=infection", help="what their values mean")
    evaluate.add_argument("--folds", type=int, metavar="K", help="cross-validate by patient, training K times")
    _add_training(evaluate)

    _add_model(command("bundle", "write a complete MONAI bundle with shipped weights", "an empty folder"), own=False)
    upgrade = commands.add_parser(
        "upgrade", help="rewrite an earlier release's bundle, for MONAI Label and monai.bundle"
    )
    upgrade.add_argument("folder", type=Path, metavar="BUNDLE")
    _add_model(command("export", "export a network", "a file that ends in .onnx, .pt2, or .ts for TorchScript"))

    compare = command("compare", "test evaluated models against the first", _STUDY_OUTPUT)
    compare.add_argument("runs", type=Path, nargs="+", metavar="RUN", help="evaluate's output, or a folder of repeats")
    compare.add_argument("--metric", metavar="COLUMN", help="of cases.csv (default: the last region's Dice)")

    robustness = command("robustness", "score weights under Gaussian and Poisson noise", _STUDY_OUTPUT)
    _add_dataset(robustness, split=True)
    robustness.add_argument("--variances", type=float, nargs="+", metavar="V", help="(default: 0.002 up to 0.45)")
    _add_model(robustness)
    _add_runtime(robustness)

    explain = command("explain", "draw Grad-CAM at levels 3, 4 and 5", _STUDY_OUTPUT)
    explain.add_argument("image", type=Path, metavar="IMAGE")
    explain.add_argument("--class", dest="region", metavar="NAME", help="such as lung (default: infection, or lesion)")
    explain.add_argument("--slice", dest="slice_number", type=int, metavar="N", help="from 1 at the head")
    _add_insist(explain)
    _add_model(explain)
    _add_device(explain)

    profile = command("profile", "measure parameters, size, GMACs, speed and memory", _STUDY_OUTPUT)
    profile.add_argument("--size", type=int, nargs=2, metavar=("ROWS", "COLUMNS"), help="(default: the task's)")
    _add_model(profile, ())
    profile.add_argument("--network", dest="networks", nargs="+", choices=ALL_NETWORKS, help="(default: both)")
    _add_settings(profile)
    _add_runtime(profile)
    return parser


def labels(text: str) -> dict[str, str]:
    return {str(int(value)): name.strip() for value, name in (pair.split("=") for pair in text.split(","))}


def _add_dataset(parser: Parser, *, split: bool = False) -> None:
    parser.add_argument("dataset", type=Path, nargs="+", metavar="DATASET", help="a data set's folder, or a datalist")
    if split:
        parser.add_argument("--split", metavar="NAME", help='a split, or "all" (default: test)')


def _add_model(parser: Parser, networks: Sequence[str] = NETWORKS, *, own: bool = True, tasks: bool = True) -> None:
    if tasks:
        parser.add_argument("--task", choices=TASKS, help=f"(default: {DEFAULT_TASK})")
    if networks:
        parser.add_argument("--network", choices=networks, help="(default: the better one for the task)")
    if own:
        parser.add_argument("--bundle", type=Path, metavar="DIR", help="your own bundle, instead of shipped weights")


def _add_device(parser: Parser) -> None:
    parser.add_argument("--device", choices=("auto", "cpu", "cuda"))


def _add_runtime(parser: Parser) -> None:
    _add_device(parser)
    parser.add_argument(
        "--runtime", choices=RUNTIMES,
        help="on a CPU: OpenVINO in the fastest precision (default), OpenVINO in f32, or eager torch",
    )  # fmt: skip


def _add_insist(parser: Parser) -> None:
    parser.add_argument(
        "--insist", action="store_true", help="take pictures unlike those that the weights learned from"
    )


def _add_members(parser: Parser) -> None:
    parser.add_argument("--tta", action="store_true", help="average over mirrored images, and report their spread")
    parser.add_argument("--ensemble", action="store_true", help="average over both networks, and report their spread")


def _add_training(parser: Parser) -> None:
    parser.add_argument("--epochs", type=int, help="passes over the slices")
    parser.add_argument("--recipe", choices=RECIPES, help="train as that network's paper does")
    _add_settings(parser)


def _add_settings(parser: Parser) -> None:
    parser.add_argument(
        "--set", dest="settings", action="append", metavar="ID=VALUE",
        help="override an id of the config, as in seed=1 or network_def#attention_gate=false",
    )  # fmt: skip


def _add_rescale(parser: Parser) -> None:
    parser.add_argument(
        "--rescale", type=float, nargs=2, metavar=("SLOPE", "INTERCEPT"), help="turn values that are not HU into HU"
    )


def _add_report(parser: Parser) -> None:
    parser.add_argument(
        "--lobes", type=Path, metavar="MASK", help="lungmask's or TotalSegmentator's, not estimated ones"
    )
    _add_rescale(parser)
    parser.add_argument(
        "--tags", type=lambda text: [tag.strip() for tag in text.split(",")], metavar="A,B",
        help="DICOM keywords to add to the results, such as PatientID,StudyDate",
    )  # fmt: skip
    parser.add_argument("--dicom", action="store_true", help="also write a DICOM SEG and a structured report")
