"""Make the shipped weights of a task and network: python scripts/train_weights.py DATA TASK NETWORK

The run goes into runs/TASK-NETWORK and resumes from there. Its weights replace those in models/ only if they score
better on the validation split. The shipped ones were made with OMP_NUM_THREADS=1.
"""

import argparse
import logging
from pathlib import Path

from ct_datalist import write_datalist
from monai_lesionseg import evaluate
from monai_lesionseg.choices import NETWORKS
from monai_lesionseg.io.weights import read_weights, save_tensors
from monai_lesionseg.workflows.configs import Bundle, resolve
from monai_lesionseg.workflows.training import train

FOLDERS = {"ct": "ct", "cxr": "covid-qu-ex", "breast": "busi", "polyp": "kvasir-seg", "skin": "isic2017"}
EPOCHS = {
    "ct": {"msdcanet": 110, "mslunet": 70},
    "cxr": {"msdcanet": 36, "mslunet": 20},
    "breast": {"msdcanet": 140, "mslunet": 60},
    "polyp": {"msdcanet": 200, "mslunet": 70},
    "skin": {"msdcanet": 30, "mslunet": 16},
}
SETTINGS = {("cxr", "mslunet"): ["healthy_weight=2.2", "learning_rate=0.005", "augmentation#transforms#0#zoom=1.3"]}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path, help="the folder with the data sets")
    parser.add_argument("task", choices=FOLDERS)
    parser.add_argument("network", choices=NETWORKS)
    parser.add_argument("--runs", type=Path, default=Path("runs"))
    options = parser.parse_args()
    logging.basicConfig(format="%(message)s")
    logging.getLogger("monai_lesionseg").setLevel(logging.INFO)
    task, network = options.task, options.network
    run, dataset = options.runs / f"{task}-{network}", options.data / FOLDERS[task]
    sources = write_datalist(options.data, run / "datalist.json") if task == "ct" else dataset
    settings = ["val_interval=50", *SETTINGS.get((task, network), [])]
    bundle = train(sources, run, task=task, network=network, epochs=EPOCHS[task][network], settings=settings)

    shipped = Path(resolve(Bundle.choose(task, network).open("inference.json"), "weights"))
    region = "infection" if task in ("ct", "cxr") else "lesion"
    new = evaluate(dataset, run / "val", split="val", bundle=bundle).summary[f"{region}_dice"] or 0
    old = 0.0
    if shipped.exists():
        old = evaluate(dataset, run / "val-old", split="val", task=task, network=network).summary[f"{region}_dice"] or 0
    print(f"Validation Dice {new:.4f}, against the shipped weights' {old:.4f}")
    if new > old:
        # Kernels are nearly all of the size. Batch statistics stay in single precision, where they cannot overflow.
        state = read_weights(bundle / "models/model.pt")
        save_tensors(shipped, {name: value.half() if value.ndim == 4 else value for name, value in state.items()})


if __name__ == "__main__":
    main()
