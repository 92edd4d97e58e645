"""Clocks for whole processes and for calls."""

import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Hashable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from statistics import median
from typing import Any

type Row = dict[str, object]

# A child starts with its parent's peak memory, so a small process in between does the measuring.
_METER = (
    "import resource as r, subprocess as s, sys; s.run(sys.argv[1:], check=True, stdout=s.DEVNULL); "
    "print(r.getrusage(r.RUSAGE_CHILDREN).ru_maxrss)"
)


@dataclass(frozen=True)
class Usage:
    seconds: float
    peak_gib: float

    def __str__(self) -> str:
        return f"{self.seconds:.1f} s, {self.peak_gib:.2f} GiB"


def lesionseg(*arguments: object) -> list[object]:
    return ["-m", "monai_lesionseg", *arguments, "--output"]


def monai_bundle(configs: Sequence[object], *arguments: object) -> list[object]:
    return ["-m", "monai.bundle", "run", "--config_file", list(map(str, configs)), *arguments, "--output_dir"]


def run(command: Sequence[object], output: str = "out") -> Usage:
    """One Python process, whose last argument is a fresh path that ends in ``output``."""
    with tempfile.TemporaryDirectory() as folder:
        arguments = [sys.executable, "-S", "-c", _METER, sys.executable, *map(str, command), f"{folder}/{output}"]
        start = time.perf_counter()
        done = subprocess.run(arguments, capture_output=True, text=True)
        seconds = time.perf_counter() - start
    if done.returncode:
        raise SystemExit(done.stderr)
    return Usage(seconds, int(done.stdout) / (2**30 if sys.platform == "darwin" else 2**20))


def race[Key: Hashable](commands: Mapping[Key, Sequence[object]], repeats: int) -> dict[Key, Usage]:
    """Median times and the highest peaks. The commands take turns, so that a slow minute hits all alike."""
    rounds = [{key: run(command) for key, command in commands.items()} for _ in range(repeats)]
    return {
        key: Usage(median(own[key].seconds for own in rounds), max(own[key].peak_gib for own in rounds))
        for key in commands
    }


def warm_seconds(call: Callable[[Path], Any], repeats: int, output: str = "out") -> float:
    """The median time of a call with a fresh output path, after one call that is not counted."""
    times = []
    for _ in range(repeats + 1):
        with tempfile.TemporaryDirectory() as folder:
            start = time.perf_counter()
            outcome = call(Path(folder) / output)
            times.append(time.perf_counter() - start)
        if not getattr(outcome, "ok", True):
            raise SystemExit(str(outcome))
    return median(times[1:])


def against(seconds: float, peer: float) -> str:
    return f"{seconds:.1f} s ({peer / seconds:.1f}x)"
