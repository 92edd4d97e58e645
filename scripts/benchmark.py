"""Time `lesionseg predict` beside a stock MONAI bundle, as whole processes. Run it on a quiet machine.

python scripts/benchmark.py SCAN STOCK_CONFIG [--long]
"""

import argparse
import os
import shutil
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from pathlib import Path
from statistics import median

import nibabel as nib
import numpy as np

from monai_lesionseg.io.grid import LPS_TO_RAS
from monai_lesionseg.io.hounsfield import to_hounsfield
from monai_lesionseg.io.readers import read_image

SLICES, COHORT = 260, 5

Command = Callable[[list[Path], Path], list[object]]


def write_interpolated(source: Path, slices: int, path: Path) -> Path:
    """The scan with this many slices over the same length, as an ordinary .nii.gz."""
    scan = to_hounsfield(read_image(source))
    last = len(scan.voxels) - 1
    voxels = np.empty((slices, *scan.voxels.shape[1:]), np.int16)
    for plane, z in zip(voxels, np.linspace(0, last, slices), strict=True):
        plane[:] = np.rint(scan.voxels[int(z)] * (1 - z % 1) + scan.voxels[min(int(z) + 1, last)] * (z % 1))
    spacing = scan.grid.spacing * [last / (slices - 1), 1, 1]
    nib.save(nib.Nifti1Image(voxels.T, LPS_TO_RAS @ np.diag([*spacing[::-1], 1])), path)
    return path


def timed(command: Command, scans: list[Path], cache: Path) -> tuple[float, float]:
    """Seconds and peak GiB of one process."""
    # A child starts with its parent's peak memory, so a small process in between does the measuring.
    meter = "import resource as r, subprocess as s, sys; s.run(sys.argv[1:], check=True, stdout=s.DEVNULL); "
    meter += "print(r.getrusage(r.RUSAGE_CHILDREN).ru_maxrss)"
    with tempfile.TemporaryDirectory() as output:
        arguments = [sys.executable, "-S", "-c", meter, sys.executable, *map(str, command(scans, Path(output)))]
        start = time.perf_counter()
        done = subprocess.run(
            arguments, env=os.environ | {"LESIONSEG_CACHE": str(cache)}, capture_output=True, text=True
        )
        seconds = time.perf_counter() - start
    if done.returncode:
        raise SystemExit(done.stderr)
    return seconds, int(done.stdout) / (2**30 if sys.platform == "darwin" else 2**20)


def lesionseg(*options: str) -> Command:
    return lambda scans, output: [
        "-m",
        "monai_lesionseg",
        "predict",
        *scans,
        "--output",
        output,
        "--device",
        "cpu",
        *options,
    ]


def stock(config: Path) -> Command:
    return lambda scans, output: [
        *("-m", "monai.bundle", "run", "--config_file", config, "--output_dir", output),
        *("--evaluator#val_data_loader#dataset#data", [{"image": str(scan)} for scan in scans]),
    ]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("scan", type=Path, help="a real 512x512 chest CT")
    parser.add_argument("stock_config", type=Path, help="the stock bundle's inference config")
    parser.add_argument("--repeats", type=int, default=3)
    parser.add_argument("--long", action="store_true", help="also time ten times the slices, and a cohort of 20")
    options = parser.parse_args()

    from monai_lesionseg.engines.runtime import has_bf16

    commands = {
        "stock bundle": stock(options.stock_config),
        "MS-DCANet": lesionseg(),
        "MSLUnet": lesionseg("--network", "mslunet"),
    }
    if has_bf16():
        commands["MS-DCANet, f32"] = lesionseg("--runtime", "f32")
    print(f"{os.cpu_count()} cores, {'with' if has_bf16() else 'without'} BF16; medians of {options.repeats}\n")
    with tempfile.TemporaryDirectory() as name:
        folder, cache = Path(name), Path(name) / "cache"
        scan = write_interpolated(options.scan, SLICES, folder / "scan.nii.gz")
        scans = [Path(shutil.copy(scan, folder / f"{n}.nii.gz")) for n in range(20 if options.long else COHORT)]
        first = {title: timed(command, [scan], cache)[0] for title, command in commands.items()}
        runs: dict[tuple[str, int], list[tuple[float, float]]] = {}
        for _ in range(options.repeats):  # Interleaved, so that a slow minute of the machine hits all alike.
            for title, command in commands.items():
                for count in (1, COHORT):
                    runs.setdefault((title, count), []).append(timed(command, scans[:count], cache))

        one = {title: median(seconds for seconds, _ in runs[title, 1]) for title in commands}
        further = {t: (median(seconds for seconds, _ in runs[t, COHORT]) - one[t]) / (COHORT - 1) for t in commands}
        print(f"| | First run | One scan | Each further scan | Peak GiB, 1 and {COHORT} scans |\n|---|---|---|---|---|")
        for title in commands:
            cells = [f"{times[title]:.1f} s ({times['stock bundle'] / times[title]:.1f}x)" for times in (one, further)]
            peaks = " and ".join(f"{max(peak for _, peak in runs[title, count]):.2f}" for count in (1, COHORT))
            print(f"| {title} | {first[title]:.1f} s | {' | '.join(cells)} | {peaks} |", flush=True)

        if options.long:
            long_scan = write_interpolated(options.scan, 10 * SLICES, folder / "long.nii.gz")
            for title, inputs in ((f"{10 * SLICES} slices", [long_scan]), (f"{len(scans)} scans", scans)):
                seconds, peak = timed(lesionseg(), inputs, cache)
                print(f"\n{title}: {seconds:.1f} s, {seconds / one['MS-DCANet']:.1f} times one scan, {peak:.2f} GiB")


if __name__ == "__main__":
    main()
