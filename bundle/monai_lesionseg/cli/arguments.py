"""The command line's arguments. Each is named as in the function that its command calls."""

import argparse
from pathlib import Path

from monai_lesionseg import __version__
from monai_lesionseg.choices import DEFAULT_TASK, NETWORKS, RUNTIMES, TASKS

Parser = argparse.ArgumentParser


def build_parser() -> Parser:
    parser = Parser(
        prog="lesionseg", description="Lungs, infection and the infection ratio from a chest CT. Research use only."
    )
    parser.add_argument("--version", action="version", version=__version__)
    commands = parser.add_subparsers(dest="command", required=True, metavar="COMMAND")

    def command(name: str, summary: str, output: str, default: Path | None = None) -> Parser:
        sub = commands.add_parser(name, help=summary, description=summary, allow_abbrev=False)
        sub.add_argument("--output", type=Path, required=default is None, default=default, metavar="PATH", help=output)
        return sub

    command("demo", "run on a generated chest phantom", "folder for the results (default: demo)", Path("demo"))

    predict = command("predict", "segment and measure scans", "folder for the results")
    predict.add_argument(
        "inputs", type=Path, nargs="+", metavar="INPUT",
        help="a file, a DICOM series, a folder or zip of either, or a CSV with the columns case and path",
    )  # fmt: skip
    predict.add_argument("--lung-mask", type=Path, metavar="MASK", help="use this instead of the predicted lung")
    predict.add_argument("--tile", action="store_true", help="sliding windows at the image's own resolution")
    _add_report(predict)
    _add_model(predict)
    _add_runtime(predict)

    measure = command("measure", "write the report from a mask that a person corrected", "folder for the results")
    measure.add_argument("image", type=Path, metavar="IMAGE")
    measure.add_argument("mask", type=Path, metavar="MASK", help="1 left lung, 2 right lung, 3 infection")
    _add_report(measure)

    _add_dataset(command("prepare", "list data sets as one datalist, split by patient", "the datalist to write"))

    train = command("train", "train or fine-tune a network", "folder of the run, which resumes if it is there")
    _add_dataset(train)
    _add_model(train)
    train.add_argument("--device", choices=("auto", "cpu", "cuda"), default="auto")
    train.add_argument("--epochs", type=int, help="passes over the slices")
    train.add_argument("--finetune", action="store_true", help="start from the shipped weights, or those of --bundle")
    train.add_argument("--own-labels", action="store_true", help="learn the datalist's labels, not the task's")
    train.add_argument("--tile", action="store_true", help="train on windows at the images' own resolution")
    train.add_argument(
        "--set", dest="settings", action="append", default=[], metavar="ID=VALUE",
        help="override an id of configs/train.json, as in seed=1 or network_def#attention_gate=false",
    )  # fmt: skip

    evaluate = command("evaluate", "score weights on a labelled data set", "folder for cases.csv and summary.json")
    _add_dataset(evaluate)
    evaluate.add_argument("--split", default="test", metavar="NAME", help='a split, or "all" (default: test)')
    _add_model(evaluate)
    _add_runtime(evaluate)

    _add_model(command("bundle", "write a complete MONAI bundle with shipped weights", "an empty folder"), own=False)
    _add_model(command("export", "export a network", "a file that ends in .onnx, or in .ts for TorchScript"))
    return parser


def _add_dataset(parser: Parser) -> None:
    parser.add_argument("dataset", type=Path, nargs="+", metavar="DATASET", help="a data set's folder, or a datalist")


def _add_model(parser: Parser, *, own: bool = True) -> None:
    parser.add_argument("--task", choices=TASKS, help=f"(default: {DEFAULT_TASK})")
    parser.add_argument("--network", choices=NETWORKS, help="(default: the better one for the task)")
    if own:
        parser.add_argument("--bundle", type=Path, metavar="DIR", help="your own bundle, instead of shipped weights")


def _add_runtime(parser: Parser) -> None:
    parser.add_argument("--device", choices=("auto", "cpu", "cuda"), default="auto")
    parser.add_argument(
        "--runtime", choices=RUNTIMES, default="auto",
        help="on a CPU: OpenVINO in the fastest precision (default), OpenVINO in f32, or eager torch",
    )  # fmt: skip


def _add_report(parser: Parser) -> None:
    parser.add_argument("--lobes", type=Path, metavar="MASK", help="lungmask's or TotalSegmentator's lobes")
    parser.add_argument(
        "--rescale", type=float, nargs=2, metavar=("SLOPE", "INTERCEPT"), help="turn values that are not HU into HU"
    )
    parser.add_argument(
        "--tags", type=lambda text: [tag.strip() for tag in text.split(",")], default=[], metavar="A,B",
        help="DICOM keywords to add to the results, such as PatientID,StudyDate",
    )  # fmt: skip
    parser.add_argument("--dicom", action="store_true", help="also write a DICOM SEG and a structured report")
