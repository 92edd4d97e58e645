"""Measure training on data sets that no task is for, through the command line and with no setting.

python scripts/check_own_data.py generated OUTPUT     three kinds of generated data, each in two layouts
python scripts/check_own_data.py busi OUTPUT --data DATA     BUSI in nnU-Net's layout, against --task breast
python scripts/check_own_data.py memory OUTPUT     the peak memory at two sizes of a data set (Linux)

Training resumes where it was stopped.
"""

import argparse
import json
import os
import subprocess
import sys
from pathlib import Path

import nibabel as nib
import numpy as np
from PIL import Image

from monai_lesionseg.datasets import read_cases
from monai_lesionseg.measure.metrics import dice
from own_data import save, write_own_data

GENERATED = {"colour": (40, (128, 128)), "mr": (12, (64, 64, 10)), "ct": (12, (96, 96, 10))}
"""The number of cases of each kind, and their shape."""


def lesionseg(*arguments: object, log: Path) -> float:
    """Run a command, and give its peak memory in GB."""
    log.parent.mkdir(parents=True, exist_ok=True)
    with log.open("a") as file:
        process = subprocess.Popen(
            [sys.executable, "-m", "monai_lesionseg", *map(str, arguments)], stdout=file, stderr=file
        )
        _, status, usage = os.wait4(process.pid, 0)
    process.returncode = os.waitstatus_to_exitcode(status)
    if process.returncode:
        sys.exit(f"lesionseg {arguments[0]} failed. See {log}.")
    return usage.ru_maxrss * 1024 / 1e9


def generated(output: Path, epochs: int) -> None:
    for kind, (count, shape) in GENERATED.items():
        for layout in ("nnunet", "decathlon"):
            folder = output / f"{kind}-{layout}"
            data, run, log = folder / "data", folder / "run", folder / "log.txt"
            truth = write_own_data(data, kind, layout, count, shape=shape)
            lesionseg("train", data, "--epochs", epochs, "--output", run, log=log)
            lesionseg("predict", data / "imagesTs", "--bundle", run / "bundle", "--output", folder / "new", log=log)
            record = json.loads((run / "run.json").read_bytes())
            val = [record["metrics"][f"val_{name}_dice"] for name in record["config"]["regions"]]
            (path,) = (folder / "new").glob("new*/mask.*")
            mask = np.asarray(Image.open(path) if kind == "colour" else nib.Nifti1Image.from_filename(path).dataobj)
            new = [dice(mask == value, truth == value) for value in range(1, truth.max() + 1)]
            print(f"{kind}, {layout}: validation Dice {np.round(val, 3)}; each value of a new case {np.round(new, 3)}")


def write_busi(source: Path, root: Path) -> None:
    """BUSI with the label "mass", and with the splits that it has."""
    names: dict[str | None, list[str]] = {"train": [], "val": [], "test": []}
    for number, case in enumerate(read_cases(source)):
        name, part = f"busi_{number:03}", "Ts" if case.split == "test" else "Tr"
        mask = np.any([np.asarray(Image.open(own.path).convert("L")) > 127 for own in case.masks], axis=0)
        save(root / f"images{part}/{name}_0000.png", np.asarray(Image.open(case.image).convert("L")), None)
        save(root / f"labels{part}/{name}.png", mask.astype(np.uint8), None)
        names[case.split].append(name)
    description = {"channel_names": {"0": "US"}, "labels": {"background": 0, "mass": 1}, "file_ending": ".png"}
    (root / "dataset.json").write_text(json.dumps(description | {"numTraining": len(names["train"] + names["val"])}))
    (root / "splits_final.json").write_text(json.dumps([{"train": names["train"], "val": names["val"]}]))


def busi(output: Path, epochs: int, data: Path, split: str) -> None:
    write_busi(data / "busi", output / "Dataset001_BUSI")
    arms = {
        "planned": (output / "Dataset001_BUSI", "mass", []),
        "task": (data / "busi", "lesion", ["--task", "breast"]),
    }
    for arm, (dataset, region, options) in arms.items():
        run, log = output / arm, output / f"{arm}.txt"
        lesionseg("train", dataset, *options, "--epochs", epochs, "--output", run, log=log)
        lesionseg("evaluate", dataset, "--bundle", run / "bundle", "--split", split, "--output", run / split, log=log)
        summary = json.loads((run / split / "summary.json").read_bytes())
        print(f"{arm}: {split} Dice {summary[f'{region}_dice']:.3f}")


def memory(output: Path) -> None:
    """The small cache is past its limit with either data set. The large one shows what keeping everything costs."""
    for count in (10, 100):
        write_own_data(output / f"data-{count}", "mr", "decathlon", count, shape=(128, 128, 16))
    for count, cache_gb in ((10, 0.02), (100, 0.02), (100, 2)):
        if (run := output / f"run-{count}-{cache_gb}").exists():
            sys.exit(f"{run}: a run that resumes needs less memory. Remove it.")
        options = ["--epochs", 1, "--set", f"cache_gb={cache_gb}", "--output", run]
        peak = lesionseg("train", output / f"data-{count}", *options, log=output / "log.txt")
        print(f"{count} cases, cache_gb={cache_gb}: {peak:.3f} GB at the peak")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("check", choices=("generated", "busi", "memory"))
    parser.add_argument("output", type=Path)
    parser.add_argument("--data", type=Path, default=os.environ.get("LESIONSEG_DATA"), help="the folder with busi/")
    parser.add_argument("--epochs", type=int, default=20)
    parser.add_argument("--split", default="val", help="the one of BUSI to score")
    options = parser.parse_args()
    if options.check == "generated":
        generated(options.output, options.epochs)
    elif options.check == "memory":
        memory(options.output)
    elif options.data:
        busi(options.output, options.epochs, options.data, options.split)
    else:
        parser.error("busi needs --data")


if __name__ == "__main__":
    main()
