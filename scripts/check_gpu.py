"""Check inference and training on a GPU against the CPU, and print their speed: scripts/check-gpu

All inputs are generated. It takes a few minutes, and its exit code is 1 if a check fails.
"""

import argparse
import json
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from pathlib import Path
from statistics import median
from typing import Any

import numpy as np
import torch
from ignite.engine import Events

from monai_lesionseg import Segmenter
from monai_lesionseg.choices import NETWORKS
from monai_lesionseg.datasets.phantom import Phantom, chest_phantom
from monai_lesionseg.io.files import write_bytes
from monai_lesionseg.io.nifti import encode_nifti
from monai_lesionseg.io.weights import load_weights
from monai_lesionseg.workflows.configs import Bundle, resolve
from monai_lesionseg.workflows.training import train

STOCK = Path(__file__).parent / "benchmarks/stock_ct.yaml"
PRECISIONS = {torch.float32: ["amp=false", "bf16=false"], torch.bfloat16: ["bf16=true"], torch.float16: ["bf16=false"]}
"""The settings that make training use each."""
SMALL = ["grid_size=[64,96]", "roi_size=[64,96]", "crop_size=[64,96]"]

type Checks = Iterator[tuple[str, str, bool]]
"""What was checked, what was found, and whether that is right."""


def write_scan(path: Path, phantom: Phantom, voxels: np.ndarray) -> Path:
    write_bytes(path, encode_nifti(phantom.grid.from_axial(voxels.astype(np.int16)), phantom.grid))
    return path


def write_dataset(folder: Path) -> Path:
    rows = ["case,patient,split"]
    for seed, split in enumerate(("train", "train", "train", "val")):
        phantom = chest_phantom((24, 128, 128), seed=seed)
        for kind, voxels in (("images", phantom.hu), ("lungs", phantom.mask > 0), ("infection", phantom.mask == 3)):
            write_scan(folder / kind / f"{seed}.nii.gz", phantom, voxels)
        rows.append(f"{seed},{seed},{split}")
    (folder / "cases.csv").write_text("\n".join(rows))
    return folder


def in_precision(device: str, dtype: torch.dtype) -> torch.autocast:
    return torch.autocast(device, dtype, enabled=dtype != torch.float32)


def inference(scan: Path, device: str, network: str) -> Checks:
    expected = Segmenter(network=network, device="cpu", runtime="torch")(scan)
    segmenter = Segmenter(network=network, device=device, runtime="torch")
    for dtype in PRECISIONS:
        case = segmenter.prepare({"image": scan})
        with in_precision(device, dtype):
            segmenter.infer([case])
        found = segmenter.finish(case)
        pairs = [(expected.mask == label, found.mask == label) for label in (1, 2, 3)]
        dice = min(2 * np.sum(one & other) / (one.sum() + other.sum()) for one, other in pairs)
        points = 100 * abs(found.report["infection_ratio"] - expected.report["infection_ratio"])
        outcome = f"Dice {dice:.4f} and {points:.3f} points against the CPU"
        yield f"{network}, inference on {scan.name} in {dtype}", outcome, dice >= 0.995 and points <= 0.2


def gradients(dataset: Path, device: str, network: str) -> Checks:
    parser = Bundle.choose("ct", network).open(
        "train.json", dataset_dir=dataset, output_dir=dataset / "-", device="cpu"
    )
    batch, model = resolve(parser, "train#dataloader")[0], resolve(parser, "network")

    def gradient(place: str, dtype: torch.dtype) -> torch.Tensor:
        load_weights(model, resolve(parser, "weights"), place).zero_grad()
        with in_precision(place, dtype):
            logits = model(batch["image"].to(place))
        (1024 * resolve(parser, "loss")(logits, batch["label"].to(place))).backward()  # Float16 needs the scale.
        return torch.cat([parameter.grad.flatten().cpu() for parameter in model.parameters()])

    expected = gradient("cpu", torch.float32)
    for dtype in PRECISIONS:
        cosine = float(torch.cosine_similarity(gradient(device, dtype), expected, dim=0))
        yield f"{network}, gradient in {dtype}", f"cosine {cosine:.4f} with the CPU's", cosine >= 0.95


def training(dataset: Path, device: str, network: str) -> Checks:
    for dtype, settings in PRECISIONS.items():
        run = dataset.with_name(f"{network}-{dtype}")
        train(dataset, run, task="ct", network=network, device=device, epochs=20, settings=[*SMALL, *settings])
        yield f"{network}, training in {dtype}", *has_learned(run)


def has_learned(run: Path) -> tuple[str, bool]:
    dice = json.loads((run / "run.json").read_bytes())["metrics"]["val_lung_dice"]
    return f"lung Dice {dice:.3f} from random weights", dice >= 0.85


def python(*arguments: object) -> float:
    """Run Python, and give the seconds that it took."""
    start = time.perf_counter()
    done = subprocess.run([sys.executable, *map(str, arguments)], capture_output=True, text=True, check=False)
    if done.returncode:
        raise SystemExit(done.stdout + done.stderr)
    return time.perf_counter() - start


def processes(dataset: Path, device: str) -> Checks:
    """Two processes may share a GPU to predict, but each needs its own to train."""
    torchrun = ["-m", "torch.distributed.run", "--standalone", "--local-addr=127.0.0.1"]
    shared, alone = dataset.with_name("shared"), dataset.with_name("alone")
    predict = ["-m", "monai_lesionseg", "predict", dataset / "images", "--device", device, "--output"]
    python(*torchrun, "--nproc_per_node=2", *predict, shared)
    python(*predict, alone)
    masks = [[path.read_bytes() for path in sorted(folder.glob("*/mask.nii.gz"))] for folder in (shared, alone)]
    yield "Prediction by 2 processes", f"{len(masks[0])} masks, against one process's", masks[0] == masks[1] != []
    for place, count in {device: min(torch.cuda.device_count(), 2), "cpu": 2}.items():
        run, settings = dataset.with_name(f"torchrun-{place}"), [f"--set={setting}" for setting in SMALL]
        options = ["--task=ct", "--device", place, "--epochs", 20 * count, "--output", run, *settings]
        python(*torchrun, f"--nproc_per_node={count}", "-m", "monai_lesionseg", "train", dataset, *options)
        yield f"Training under torchrun, {count} on {place}", *has_learned(run)


def speed(dataset: Path, device: str) -> Iterator[tuple[str, str]]:
    phantom, folder = chest_phantom((260, 512, 512)), dataset.parent
    scan = write_scan(folder / "large.nii.gz", phantom, phantom.hu)
    ours, stock = [], []
    for n in range(3):
        ours.append(python("-m", "monai_lesionseg", "predict", scan, "--device", device, "--output", folder / f"o{n}"))
        options = ["--scan", scan, "--device", device, "--output_dir", folder / f"s{n}"]
        stock.append(python("-m", "monai.bundle", "run", "--config_file", STOCK, *options))
    yield "One 260-slice CT, whole process", f"{median(ours):.1f} s; the stock bundle {median(stock):.1f} s"
    segmenter, stamps = Segmenter(device=device), []
    for _ in range(4):
        segmenter(scan)
        stamps.append(time.perf_counter())
    yield "Each further call of a Segmenter", f"{np.median(np.diff(stamps)):.2f} s"
    for network in NETWORKS:
        rates = (f"{training_rate(dataset, device, network, size):.0f} in batches of {size}" for size in (12, 64))
        yield f"{network}, CT slices trained a second", "; ".join(rates)


def training_rate(dataset: Path, device: str, network: str, batch_size: int, steps: int = 50) -> float:
    options: dict[str, Any] = {"dataset_dir": dataset, "output_dir": dataset / "-", "batch_size": batch_size}
    parser = Bundle.choose("ct", network).open("train.json", device=device, epochs=1000, val_interval=1000, **options)
    trainer, stamps = resolve(parser, "train#trainer"), []
    trainer.data_loader.steps = range(10 * steps)

    @trainer.on(Events.ITERATION_COMPLETED(every=steps))
    def stamp() -> None:
        trainer.state.output["loss"].item()  # This waits for the GPU.
        stamps.append(time.perf_counter())
        trainer.should_terminate = len(stamps) == 2

    trainer.run()
    return steps * batch_size / (stamps[1] - stamps[0])


def checks(dataset: Path, device: str) -> Checks:
    phantoms = {"thick": chest_phantom(), "thin": chest_phantom((280, 256, 256))}  # Not every thin slice is run.
    scans = [write_scan(dataset.with_name(f"{name}.nii.gz"), own, own.hu) for name, own in phantoms.items()]
    for network in NETWORKS:
        for scan in scans:
            yield from inference(scan, device, network)
        yield from gradients(dataset, device, network)
        yield from training(dataset, device, network)
    yield from processes(dataset, device)


def main() -> None:
    argparse.ArgumentParser(description=__doc__).parse_args()
    if not torch.cuda.is_available():
        raise SystemExit("This installation of torch finds no CUDA device.")
    print(f"{torch.cuda.device_count()} x {torch.cuda.get_device_name()}, torch {torch.__version__}")
    failures = 0
    with tempfile.TemporaryDirectory() as folder:
        dataset = write_dataset(Path(folder) / "data")
        for name, outcome, is_right in checks(dataset, "cuda"):
            failures += not is_right
            print(f"| {name} | {outcome} | {'ok' if is_right else 'FAILED'} |", flush=True)
        for name, outcome in speed(dataset, "cuda"):
            print(f"| {name} | {outcome} |", flush=True)
    raise SystemExit(f"{failures} checks failed." if failures else 0)


if __name__ == "__main__":
    main()
