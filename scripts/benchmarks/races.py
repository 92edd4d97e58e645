"""Side by side with the peers."""

import multiprocessing
import time
from collections.abc import Callable, Iterator
from concurrent.futures import ProcessPoolExecutor
from itertools import islice, product
from pathlib import Path
from statistics import median
from typing import Any

from ignite.engine import Events

from benchmarks import peers
from benchmarks.inputs import MANY_SLICES, SLICES, THIN_MM, Inputs
from benchmarks.timing import Row, against, lesionseg, monai_bundle, race, run
from monai_lesionseg.choices import DEFAULT_NETWORKS, NETWORKS, SHIPPED_TASKS
from monai_lesionseg.cli.process import keep_freed_memory
from monai_lesionseg.engines.runtime import has_bf16
from monai_lesionseg.studies.profiling import profile
from monai_lesionseg.workflows.configs import Bundle, resolve

COHORT, XRAYS = 5, 1000
WARM_STEPS, STEPS = 5, 25
RUNTIMES = ("auto", "f32") if has_bf16() else ("auto",)  # Without BF16, the two are the same.
VARIANTS = {f"lesionseg, {runtime}": ("--runtime", runtime, "--device", "cpu") for runtime in RUNTIMES}


def ct(inputs: Inputs, repeats: int) -> Iterator[Row]:
    """Whole processes against the stock bundle."""
    scans, commands = inputs.copies(COHORT), {}
    for count in (1, COHORT):
        data = [{"image": str(scan)} for scan in scans[:count]]
        commands["stock", count] = monai_bundle([peers.STOCK_CT], "--items", data)
        commands |= {(name, count): lesionseg("predict", *scans[:count], *own) for name, own in VARIANTS.items()}
    first = {name: run(command).seconds for (name, count), command in commands.items() if count == 1}
    usage = race(commands, repeats)
    further = {name: (usage[name, COHORT].seconds - usage[name, 1].seconds) / (COHORT - 1) for name in first}
    for name in first:
        yield {
            "": name,
            "First run": f"{first[name]:.1f} s",
            "One scan": against(usage[name, 1].seconds, usage["stock", 1].seconds),
            "Each further scan": against(further[name], further["stock"]),
            f"Peak GiB, 1 and {COHORT} scans": f"{usage[name, 1].peak_gib:.2f} and {usage[name, COHORT].peak_gib:.2f}",
        }


def lungmask(inputs: Inputs, repeats: int) -> Iterator[Row]:
    """The whole job against a pass of lungmask's network alone."""
    run(command := lesionseg("predict", inputs.scan(), "--device", "cpu"))
    own, peer = race({"own": command}, repeats)["own"].seconds, _apart(peers.lungmask_seconds, SLICES)
    yield {"lungmask's network": f"{peer:.0f} s", "lesionseg": against(own, peer)}


def growth(inputs: Inputs, repeats: int) -> Iterator[Row]:
    """Ten times the slices, and twenty times the scans."""
    cases = {
        "One scan": [inputs.scan()],
        f"{MANY_SLICES} slices of {THIN_MM} mm": [inputs.scan(MANY_SLICES, THIN_MM)],
        "20 scans": inputs.copies(20),
    }
    commands = {name: lesionseg("predict", *own, "--device", "cpu") for name, own in cases.items()}
    run(commands["One scan"])
    for name, usage in race(commands, repeats).items():
        yield {"": name, "Whole process": usage}


def xrays(inputs: Inputs, repeats: int) -> Iterator[Row]:
    """Whole processes for a thousand X-rays, against stock parts around the same network."""
    pictures = inputs.pictures("cxr")[:XRAYS]
    commands = {"stock": monai_bundle([peers.write_stock_xray_config(inputs.folder / "xrays.json", pictures)])}
    for name, options in VARIANTS.items():
        run(lesionseg("predict", pictures[0], "--task", "cxr", *options))
        commands[name] = lesionseg("predict", *pictures, "--task", "cxr", *options)
    usage = race(commands, repeats)
    for name, own in usage.items():
        yield {"": name, "Time": against(own.seconds, usage["stock"].seconds), "Peak GiB": f"{own.peak_gib:.2f}"}


def networks(inputs: Inputs, repeats: int) -> Iterator[Row]:
    """Frames a second on the working grid, against the same network in eager torch."""
    for task, network in product(SHIPPED_TASKS, NETWORKS):
        rows = {
            runtime: [
                profile(inputs.folder / "profile", task=task, networks=[network], device="cpu", runtime=runtime).rows[0]
                for _ in range(repeats)
            ]
            for runtime in RUNTIMES
        }
        cost, eager = rows["auto"][0], median(row["eager_fps"] for own in rows.values() for row in own)
        rates = {runtime: median(row["fps"] for row in own) for runtime, own in rows.items()}
        yield {
            "": f"{task}, {network}" + " (default)" * (network == DEFAULT_NETWORKS[task]),
            "Million parameters": f"{cost['parameters'] / 1e6:.2f}",
            "GMACs": f"{cost['gmacs']:.2f}",
            "Eager": f"{eager:.0f}",
            **{runtime: f"{rate:.0f} ({rate / eager:.1f}x)" for runtime, rate in rates.items()},
        }


def training(inputs: Inputs, repeats: int) -> Iterator[Row]:
    """CT crops a second, against plain eager training with MONAI's augmentation of each sample."""
    rounds = [
        {way: _apart(_training_rate, inputs.dataset("ct"), inputs.folder, way) for way in _WAYS} for _ in range(repeats)
    ]
    rates = {way: median(own[way] for own in rounds) for way in _WAYS}
    yield {way: f"{rate:.0f} ({rate / rates['plain']:.1f}x)" for way, rate in rates.items()}


_WAYS = ("plain", *RUNTIMES)


def _training_rate(dataset: Path, folder: Path, way: str) -> float:
    settings: dict[str, Any] = {"bf16": False if way == "f32" else None, "output_dir": folder / "run"}
    parser = Bundle.choose("ct").open("train.json", dataset_dir=dataset, device="cpu", **settings)
    parser["validate#dataset#data"] = []
    batches, stamps = resolve(parser, "train#dataloader"), []
    if way == "plain":
        steps = peers.plain_training_steps(resolve(parser, "network_def"), batches)
        stamps = [time.perf_counter() for _ in islice(steps, WARM_STEPS + STEPS)]
    else:
        keep_freed_memory(1000)
        trainer = resolve(parser, "train#trainer")
        trainer.add_event_handler(Events.ITERATION_COMPLETED, lambda: stamps.append(time.perf_counter()))
        trainer.add_event_handler(Events.ITERATION_COMPLETED(once=WARM_STEPS + STEPS), trainer.terminate)
        trainer.run()
    return STEPS * batches.batch_size / (stamps[-1] - stamps[-1 - STEPS])


def _apart(function: Callable[..., float], *arguments: object) -> float:
    """Call in a fresh process, so that no contender inherits another's settings of the allocator."""
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
        return pool.submit(function, *arguments).result()
