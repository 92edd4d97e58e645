"""Cross-validate a CT setting: python scripts/cross_validate_ct.py DATA OUTPUT [--network NETWORK] [--set ID=VALUE]

Each half of the patients in train and val, with half of the loose slices, is scored by a run on the other half.
Unlike `lesionseg evaluate --folds`, it keeps both groups of labellers in each half, always trains on the model-labelled
cases, and scores volumes and slices apart. The weights that labelled those cases have seen both halves, which flatters
the scores a little. It resumes where it was stopped.
"""

import argparse
from dataclasses import replace
from pathlib import Path

from label_ct import write_datalist
from monai_lesionseg import evaluate
from monai_lesionseg.choices import ALL_NETWORKS, DEFAULT_NETWORKS
from monai_lesionseg.datasets import encode_datalist, read_cases
from monai_lesionseg.datasets.case import Case
from monai_lesionseg.io.files import write_bytes
from monai_lesionseg.measure.scores import CaseScore, summarize
from train_weights import RECIPES, Recipe, add_recipe_options, changed, prepare_process, train_networks

FIRST_HALF = {"coronacases_003", "coronacases_005", "coronacases_007", "coronacases_010"}
FIRST_HALF |= {"radiopaedia_7", "radiopaedia_10", *(f"sirm_{number:03}" for number in range(1, 36))}
RECIPE = replace(RECIPES["ct"], images=150_000, batch_size=32)
FIGURES = ("lung_dice", "infection_dice", "infection_pooled_dice", "ratio_error_points", "ratio_bias_points")


def split_of(case: Case, half: int) -> str:
    if case.image.parts[-3] in ("ct-lungs-only", "ct-other") or (case.patient in FIRST_HALF) != (half == 1):
        return "train"
    return "slices" if case.image.match("ct-slices/*/*") else "volumes"


def train_half(cases: list[Case], output: Path, half: int, network: str, recipe: Recipe) -> Path:
    """Train the run that will score this half, and give its folder."""
    run = output / f"half-{half}"
    write_bytes(run / "datalist.json", encode_datalist([replace(c, split=split_of(c, half)) for c in cases]))
    train_networks(recipe, [run], run, [network])
    return run


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("data", type=Path, help="the folder with the data sets")
    parser.add_argument("output", type=Path)
    parser.add_argument("--network", choices=ALL_NETWORKS, default=DEFAULT_NETWORKS["ct"])
    parser.add_argument("--only-half", type=int, choices=(1, 2), help="so that two processes can share the work")
    add_recipe_options(parser)
    options = parser.parse_args()
    prepare_process()

    cases = read_cases(write_datalist(options.data, options.output / "labels"))
    scores: dict[str, list[CaseScore]] = {"volumes": [], "slices": []}
    for half in [options.only_half] if options.only_half else (1, 2):
        run = train_half(cases, options.output, half, options.network, changed(RECIPE, options))
        for split, own in scores.items():
            own += evaluate(run, run / split, split=split, bundle=run / options.network).scores
    for split, own in scores.items():
        summary = summarize(own)
        print(f"{len(own)} {split}:", ", ".join(f"{name} {summary[name]:.3f}" for name in FIGURES))


if __name__ == "__main__":
    main()
