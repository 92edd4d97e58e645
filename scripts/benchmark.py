"""Time lesionseg beside its peers, and each feature through each interface. Run it on a quiet machine.

python scripts/benchmark.py DATA [--only PART ...] [--repeats N] [--inputs FOLDER]

Only the part `networks` covers both networks; the others take each task's default.
The part `lungmask` needs `pip install lungmask`, for its network's class alone.
"""

import argparse
import os
import tempfile
from pathlib import Path

from benchmarks import features, pages, races
from benchmarks.inputs import Inputs
from monai_lesionseg.engines.runtime import has_bf16

PARTS = {
    part.__name__: part
    for part in (
        races.ct,
        races.lungmask,
        races.growth,
        races.xrays,
        races.networks,
        races.training,
        features.features,
        features.follow_up,
        features.label,
        pages.pages,
    )
}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("data", type=Path, help="the folder with the data sets")
    parser.add_argument("--only", nargs="+", choices=PARTS, default=list(PARTS))
    parser.add_argument("--repeats", type=int, default=3)
    parser.add_argument("--inputs", type=Path, help="keep the generated scans in this folder, for the next run")
    options = parser.parse_args()

    print(f"{os.cpu_count()} cores, {'with' if has_bf16() else 'without'} BF16; medians of {options.repeats}")
    with tempfile.TemporaryDirectory() as folder:
        os.environ["LESIONSEG_CACHE"] = f"{folder}/cache"
        inputs = Inputs(options.data.resolve(), Path(folder), (options.inputs or Path(folder)).resolve())
        for part in (PARTS[name] for name in options.only):
            print(f"\n{part.__doc__}\n")
            for index, row in enumerate(part(inputs, options.repeats)):
                if index == 0:
                    print(f"| {' | '.join(row)} |\n{'|---' * len(row)}|")
                print(f"| {' | '.join(map(str, row.values()))} |", flush=True)


if __name__ == "__main__":
    main()
