"""Write the datalist of the shipped CT weights: python scripts/ct_datalist.py DATA OUTPUT.json [--hold-out]"""

import argparse
from dataclasses import replace
from pathlib import Path

from monai_lesionseg.datasets import encode_datalist, read_cases
from monai_lesionseg.datasets.case import Case
from monai_lesionseg.io.files import write_bytes

HELD_OUT_SLICES = {f"sirm_{number:03}" for number in range(21, 37)}
FURTHER_VAL_PATIENTS = ("coronacases_010", "radiopaedia_14", "radiopaedia_29")


def held_out(case: Case) -> Case:
    """The case in a trial run, which validates on five patients instead of two and leaves out some loose slices."""
    if case.name in HELD_OUT_SLICES:
        return replace(case, split="held-out")
    return replace(case, split="val") if case.name.startswith(FURTHER_VAL_PATIENTS) else case


def write_datalist(data: Path, output: Path, *, hold_out: bool = False) -> Path:
    cases = read_cases([data / name for name in ("ct", "ct-slices", "ct-lungs-only")])
    write_bytes(output, encode_datalist([held_out(case) for case in cases] if hold_out else cases))
    return output


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path, help="the folder with ct/, ct-slices/ and ct-lungs-only/")
    parser.add_argument("output", type=Path)
    parser.add_argument("--hold-out", action="store_true", help="write the datalist of a trial run")
    options = parser.parse_args()
    write_datalist(options.data, options.output, hold_out=options.hold_out)


if __name__ == "__main__":
    main()
