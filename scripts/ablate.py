"""Run one of the papers' ablation grids, and compare its variants. It resumes where it was stopped.

python scripts/ablate.py GRID DATASET --task TASK --output DIR [--epochs N] [--seeds N] [--recipe PAPER]

The variants are those of the shipped network, or with --recipe those of the paper's, trained the paper's way.
Each run keeps its last epoch, since the variants are scored on the split that would choose the best one.
"""

import argparse
import json
import logging
from pathlib import Path
from typing import Any

from monai_lesionseg import evaluate
from monai_lesionseg.choices import RECIPES, TASKS
from monai_lesionseg.studies.comparison import compare
from monai_lesionseg.workflows.training import train

PLAIN_MSLUNET = {"mse": False, "lke": False, "attention": False}
PLAIN_MSDCANET = {"dc_block": False, "res_aspp": False, "attention_gate": False}

GRIDS: dict[str, dict[str, dict[str, Any]]] = {
    "mslunet-table-6": {
        "unet": PLAIN_MSLUNET,
        "unet+mse": PLAIN_MSLUNET | {"mse": True},
        "unet+lke": PLAIN_MSLUNET | {"lke": True},
        "unet+attention": PLAIN_MSLUNET | {"attention": True},
        "mslunet": {},
    },
    "msdcanet-table-1": {
        "unet": PLAIN_MSDCANET | {"mlp_levels": []},
        "unet+mlp": PLAIN_MSDCANET,
        "unet+mlp+aspp": PLAIN_MSDCANET | {"res_aspp": True},
        "unet+mlp+dc": PLAIN_MSDCANET | {"dc_block": True},
        "unet+mlp+aspp+dc": {"attention_gate": False},
        "msdcanet": {},
    },
    "msdcanet-table-2": {
        f"rates-{'-'.join(map(str, rates))}": {"dilations": rates}
        for rates in ([4, 8, 16, 24], [1, 2, 4, 6], [2, 4, 8, 12], [1, 6, 12, 18])
    },
    "msdcanet-table-3": {
        f"mlp-{'-'.join(map(str, levels))}": {"mlp_levels": levels} for levels in ([3, 4], [4], [2, 3, 4])
    },
    "msdcanet-table-4": {f"size-{size}": {"features": size} for size in "MSL"},
}
"""By grid and variant, the network's arguments. Each variant is tested against its grid's first."""


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("grid", choices=GRIDS)
    parser.add_argument("dataset", type=Path)
    parser.add_argument("--task", choices=TASKS, required=True)
    parser.add_argument("--output", type=Path, required=True)
    parser.add_argument("--epochs", type=int)
    parser.add_argument("--seeds", type=int, default=3, help="repeated runs of each variant")
    parser.add_argument("--split", default="val")
    parser.add_argument("--recipe", choices=RECIPES)
    parser.add_argument("--set", dest="settings", action="append", default=[], metavar="ID=VALUE")
    options = parser.parse_args()
    logging.basicConfig(format="%(message)s")
    logging.getLogger("monai_lesionseg").setLevel(logging.INFO)

    network = options.grid.partition("-")[0] + ("_paper" if options.recipe else "")
    for seed in range(options.seeds):
        for name, arguments in GRIDS[options.grid].items():
            run = options.output / name / f"seed-{seed}"
            settings = [f"network_def#{key}={json.dumps(value)}" for key, value in arguments.items()]
            bundle = train(
                options.dataset,
                run,
                task=options.task,
                network=network,
                recipe=options.recipe,
                epochs=options.epochs,
                settings=["keep_best=false", *options.settings, *settings, f"seed={seed}"],
            )
            evaluate(options.dataset, run, split=options.split, bundle=bundle)
    print(compare([options.output / name for name in GRIDS[options.grid]], options.output))


if __name__ == "__main__":
    main()
