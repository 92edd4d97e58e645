"""Make the shipped weights of a task and network: python scripts/train_weights.py DATA TASK NETWORK

The run goes into runs/TASK-NETWORK and resumes from there. Its weights replace those in models/ only if they score
better on the validation split. The shipped ones were made with OMP_NUM_THREADS=1.

MS-DCANet for X-rays starts from the shipped weights, and also learns from Shenzhen. It gives up some Dice to mark fewer
normal chests, so it needs --ship. Judge it by scripts/check_pictures.py first. The other 2D weights were made with the
augmentation and loss of version 0.1.0.

A CT run starts from the shipped weights, and also learns from the labels that scripts/label_ct.py makes with them. Its
two validation patients cannot decide, so it replaces nothing without --ship. Judge it by scripts/check_ct.py first.
"""

import argparse
import logging
import shutil
from pathlib import Path

from label_ct import write_datalist
from monai_lesionseg import evaluate
from monai_lesionseg.choices import NETWORKS
from monai_lesionseg.io.weights import read_weights, save_tensors
from monai_lesionseg.workflows.configs import Bundle, resolve
from monai_lesionseg.workflows.training import train

FOLDERS = {"ct": "ct", "cxr": "covid-qu-ex", "breast": "busi", "polyp": "kvasir-seg", "skin": "isic2017"}
WARP = "augmentation#transforms#0#"
COARSE = f"grid_size=[128,128] roi_size=[128,128] crop_size=[128,128] {WARP}bend=2"
NOT_YET = "augmentation#transforms#2#prob=0"  # The shipped weights never saw lung painted with few vessels.
CT_START = f"finetune=true learning_rate=0.005 {NOT_YET} augmentation#transforms#8#prob=0"
WITH_SHENZHEN = "finetune=true batch_size=16 train#dataloader#partial_weight=0.6"
STAGES = {
    ("ct", "msdcanet"): [f"epochs=68 {CT_START}", f"epochs=11 learning_rate=0.0015 {NOT_YET}"],
    ("ct", "mslunet"): [f"epochs=44 {CT_START}", f"epochs=7 learning_rate=0.0015 {NOT_YET}"],
    ("cxr", "msdcanet"): [
        f"epochs=20 {WITH_SHENZHEN} learning_rate=0.005 healthy_weight=2.5",
        f"epochs=4 {WITH_SHENZHEN} learning_rate=0.0015 healthy_weight=1.5 "
        "loss#empty_weight=0.1 loss#recall_weight=0.6",
    ],
    ("cxr", "mslunet"): [f"epochs=20 healthy_weight=2.2 learning_rate=0.005 {WARP}zoom=1.3"],
    ("breast", "msdcanet"): ["epochs=130 healthy_weight=0.6"],
    ("breast", "mslunet"): [f"epochs=60 {COARSE} {WARP}shift=16", "epochs=40 learning_rate=0.005 healthy_weight=0.6"],
    ("polyp", "msdcanet"): ["epochs=110"],
    ("polyp", "mslunet"): [f"epochs=70 {COARSE} {WARP}shift=14", "epochs=30 learning_rate=0.005"],
    ("skin", "msdcanet"): ["epochs=40 batch_size=16 loss#recall_weight=0.6"],
    ("skin", "mslunet"): ["epochs=16"],
}
"""The settings of each stage. A stage starts from the weights of the one before."""

FURTHER_FOLDERS = {("cxr", "msdcanet"): ["shenzhen"]}
AVERAGED = {("ct", "msdcanet"): (1, 0.5), ("cxr", "msdcanet"): (0, 0.7)}
"""These ship a mean of the last stage's weights and an earlier stage's: its number, and its share. 0 is the start."""


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path, help="the folder with the data sets")
    parser.add_argument("task", choices=FOLDERS)
    parser.add_argument("network", choices=NETWORKS)
    parser.add_argument("--runs", type=Path, default=Path("runs"))
    parser.add_argument("--ship", action="store_true", help="replace the shipped weights whatever they score")
    options = parser.parse_args()
    logging.basicConfig(format="%(message)s")
    logging.getLogger("monai_lesionseg").setLevel(logging.INFO)
    task, network = options.task, options.network
    run, dataset = options.runs / f"{task}-{network}", options.data / FOLDERS[task]
    folders = [dataset, *(options.data / name for name in FURTHER_FOLDERS.get((task, network), []))]
    sources = write_datalist(options.data, options.runs / "ct-labels") if task == "ct" else folders
    shipped = Path(resolve(Bundle.choose(task, network).open("inference.json"), "weights"))
    weights = [shipped]
    start: list[str] = []
    for number, stage in enumerate(STAGES[task, network], start=1):
        settings = ["val_interval=50", "keep_best=false", *stage.split(), *start]
        bundle = train(sources, run / f"stage-{number}", task=task, network=network, settings=settings)
        weights.append(bundle.resolve() / "models/model.pt")
        start = ["finetune=true", f"weights={weights[-1]}"]

    if (task, network) in AVERAGED:
        number, share = AVERAGED[task, network]
        earlier, last = read_weights(weights[number]), read_weights(weights[-1])
        bundle = shutil.copytree(bundle, run / "averaged", dirs_exist_ok=True)
        mean = {
            name: earlier[name].float().lerp(own, 1 - share) if own.is_floating_point() else own
            for name, own in last.items()
        }
        save_tensors(bundle / "models/model.pt", mean)

    region = "infection" if task in ("ct", "cxr") else "lesion"
    new = evaluate(dataset, run / "val", split="val", bundle=bundle).summary[f"{region}_dice"] or 0
    old = 0.0
    if shipped.exists():
        old = evaluate(dataset, run / "val-old", split="val", task=task, network=network).summary[f"{region}_dice"] or 0
    print(f"Validation Dice {new:.4f}, against the shipped weights' {old:.4f}")
    if options.ship or (new > old and task != "ct"):
        # Kernels are nearly all of the size. Batch statistics stay in single precision, where they cannot overflow.
        state = read_weights(bundle / "models/model.pt")
        save_tensors(shipped, {name: value.half() if value.ndim == 4 else value for name, value in state.items()})


if __name__ == "__main__":
    main()
