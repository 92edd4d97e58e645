"""Check the 2D weights: python scripts/check_pictures.py DATA [--split test]

It prints the accuracy of each task's default network, and how often each task refuses each kind of picture.
"""

import argparse
import io
import tempfile
from collections.abc import Callable, Iterable, Iterator, Sequence
from pathlib import Path

from PIL import Image, ImageOps

from monai_lesionseg import InputError, Segmenter
from monai_lesionseg.choices import NETWORKS, SHIPPED_TASKS
from monai_lesionseg.datasets import load_split
from monai_lesionseg.workflows.evaluation import score_cases

FOLDERS = {"cxr": ["covid-qu-ex", "shenzhen"], "breast": ["busi"], "polyp": ["kvasir-seg"], "skin": ["isic2017"]}
LESION_FIGURES = {"lesion_dice": "Dice", "false_positive_ratio": "share marked in normal images"}
FIGURES = {
    "infection_dice": "infection Dice",
    "lung_dice": "lung Dice",
    "positive_ratio_error_points": "ratio error on COVID-19, points",
    "false_positive_ratio": "ratio on normal chests",
}
NORMAL_LIMIT = 0.05


def as_jpeg(picture: Image.Image) -> Image.Image:
    picture.save(buffer := io.BytesIO(), "JPEG", quality=40)
    return Image.open(buffer)


EXPORTS: dict[str, Callable[[Image.Image], Image.Image]] = {
    "as it is": lambda picture: picture,
    "JPEG at 40": as_jpeg,
    "half the size": lambda picture: picture.reduce(2),
    "enlarged to 4:3": lambda picture: picture.resize((640, 480)),
    "black border": lambda picture: ImageOps.expand(picture, picture.width // 8, "black"),
    "white border": lambda picture: ImageOps.expand(picture, picture.width // 8, "white"),
}


def accuracy(segmenter: Segmenter, folder: Path, split: str) -> Iterator[tuple[str, str]]:
    evaluation, is_chest = score_cases(segmenter, load_split(folder, split)), segmenter.model.task == "cxr"
    if not evaluation.ok:
        raise SystemExit("\n".join(evaluation.failures))
    for key, name in (FIGURES if is_chest else LESION_FIGURES).items():
        if (value := evaluation.summary[key]) is not None:
            style = ".1%" if key.endswith("ratio") else ".1f" if key.endswith("points") else ".3f"
            yield name, "{} ({} to {})".format(*(format(own, style) for own in (value, *evaluation.intervals[key])))
    if is_chest:
        # Weights that only learned the hospital would mark nothing in Shenzhen's tuberculosis, which has no label.
        ratios = [score.ratios for score in evaluation.scores]
        for name, truth in (("normal", 0), ("tuberculosis", None)):
            if marked := [(predicted or 0) > NORMAL_LIMIT for true, predicted in ratios if true == truth]:
                yield f"{name} chests above 5%", f"{sum(marked)} of {len(marked)}"


def refused(segmenter: Segmenter, files: Sequence[Path]) -> str:
    count = 0
    for file in files:
        try:
            segmenter(file)
        except InputError:
            count += 1
    return f"{count} of {len(files)}"


def exported(files: Sequence[Path], export: Callable[[Image.Image], Image.Image], folder: Path) -> list[Path]:
    copies = [folder / f"{number}.bmp" for number in range(len(files))]
    for file, copy in zip(files, copies, strict=True):
        export(Image.open(file)).save(copy)
    return copies


def print_table(header: Sequence[str], rows: Iterable[Sequence[str]]) -> None:
    print(f"\n| {' | '.join(header)} |\n{'|---' * len(header)}|")
    for row in rows:
        print(f"| {' | '.join(row)} |", flush=True)


def print_refusals(data: Path, split: str, network: str | None, photographs: Path | None) -> None:
    segmenters = {task: Segmenter(task=task, network=network) for task in SHIPPED_TASKS}
    files = {"ct": sorted((data / "ct-slices/images").iterdir())}
    for task, names in FOLDERS.items():
        files[task] = [Path(item["image"]) for item in load_split([data / name for name in names], split)]
    others = {"other photographs": sorted(photographs.iterdir())} if photographs else {}
    print_table(
        ["Pictures of", *(f"Refused by {task}" for task in segmenters)],
        (
            [kind, *(refused(segmenter, own) if task != kind else "" for task, segmenter in segmenters.items())]
            for kind, own in (files | others).items()
        ),
    )
    with tempfile.TemporaryDirectory() as folder:
        print_table(
            ["Own pictures refused", *segmenters],
            (
                [name, *(refused(segmenters[task], exported(files[task], export, Path(folder))) for task in segmenters)]
                for name, export in EXPORTS.items()
            ),
        )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path, help="the folder with the data sets")
    parser.add_argument("--split", default="val", help="give test only once the weights are chosen")
    parser.add_argument("--network", choices=NETWORKS)
    parser.add_argument("--bundle", type=Path, help="score this bundle's task alone, and leave the refusals out")
    parser.add_argument("--only", choices=["accuracy", "refusals"])
    parser.add_argument("--photographs", type=Path, metavar="DIR", help="pictures that every task should refuse")
    options = parser.parse_args()
    if options.only != "refusals":
        segmenters = (Segmenter(task=task, network=options.network) for task in FOLDERS)
        rows = (
            [name, *row]
            for segmenter in ([Segmenter(bundle=options.bundle)] if options.bundle else segmenters)
            for name in FOLDERS[segmenter.model.task]
            for row in accuracy(segmenter, options.data / name, options.split)
        )
        print_table(["Data set", "Figure", f"On {options.split}"], rows)
    if options.only != "accuracy" and not options.bundle:
        print_refusals(options.data, options.split, options.network, options.photographs)


if __name__ == "__main__":
    main()
