"""Score `change` where the right answer is known: python scripts/score_change.py SCAN...

Each scan is compared with two simulated follow-ups in another pose and breath, which are segmented anew. In the first,
nothing has changed. In the second, the lesions of the more infected lung are erased.
"""

import argparse
from pathlib import Path

import numpy as np

from monai_lesionseg import Change, Result, Segmenter
from monai_lesionseg.measure.change import NEW, PERSISTING, RESOLVED
from monai_lesionseg.measure.sides import INFECTION, LEFT, RIGHT, dividing_columns, right_side
from simulated_follow_up import follow_up, healed


def change_map(segmenter: Segmenter, first: Result, hu: np.ndarray, breath: float, seed: int) -> np.ndarray:
    grid = first.scan.grid
    later, _ = follow_up(hu, first.axial_mask, grid.spacing, breath=breath, seed=seed)
    change = Change(first, segmenter(later, affine=grid.axial_affine))
    if change.axial_map is None:
        raise SystemExit(f"{first.scan.source}: {change.alignment.reason}")
    return change.axial_map


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("scans", type=Path, nargs="+", help="whole chest CTs with infection")
    segmenter = Segmenter()
    print("| Scan | Breath | Unchanged: persists | Unchanged: new | Erased: resolved |\n|---|---|---|---|---|")
    for seed, path in enumerate(parser.parse_args().scans):
        first, breath = segmenter(path), (0.15, -0.15)[seed % 2]
        hu, mask = first.scan.voxels, first.axial_mask
        infection = mask == INFECTION
        unchanged = change_map(segmenter, first, hu, breath, seed)
        persists, new = (np.count_nonzero(unchanged == kind) / infection.sum() for kind in (PERSISTING, NEW))

        on_right = right_side(dividing_columns(hu, mask), slice(0, mask.shape[2]))
        sides = {LEFT: infection & ~on_right, RIGHT: infection & on_right}
        side = max(sides, key=lambda side: np.count_nonzero(sides[side]))
        erased = change_map(segmenter, first, healed(hu, mask, sides[side], side)[0], breath, seed)
        resolved = np.mean(erased[sides[side]] == RESOLVED)
        print(f"| {path.name} | {breath:+.0%} | {persists:.1%} | {new:.1%} | {resolved:.1%} |", flush=True)


if __name__ == "__main__":
    main()
