"""Check CT weights on other diseases and ways of scanning: python scripts/check_ct.py DATA [--network NETWORK]

It prints the tables of the CT model card. None of these scans was trained on.
"""

import argparse
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path

import numpy as np
from scipy import ndimage

from monai_lesionseg import InputError, Result, Segmenter
from monai_lesionseg.io.grid import LPS_TO_RAS
from monai_lesionseg.io.readers import read_mask
from monai_lesionseg.measure.metrics import dice
from monai_lesionseg.measure.noise import noise_hu
from simulated_disease import KINDS, Chest, noisy

type Rows = Iterator[tuple[str, str]]


def segment(segmenter: Segmenter, chest: Chest) -> Result:
    return segmenter(np.rint(chest.hu).astype(np.int16).T, affine=LPS_TO_RAS @ np.diag([*chest.spacing[::-1], 1]))


def chest_of(result: Result) -> Chest:
    """A scan with the lungs that were found in it, taken as healthy."""
    lung = result.axial_mask > 0
    return Chest(result.scan.voxels.astype(np.float32), lung, np.zeros_like(lung), result.scan.grid.spacing)


def real(segmenter: Segmenter, data: Path, *, with_test: bool) -> Rows:
    other = data / "ct-other"
    for name in ("LUNG1-013", *["LUNG1-018"] * with_test, "LUNG1-002"):
        result = segmenter(other / f"images/{name}.nii.gz")
        labels = result.axial_mask[read_mask(other / f"effusion/{name}.nii.gz", result.scan) > 0]
        yield f"{name}: effusion called infection; lung", f"{np.mean(labels == 3):.1%}; {np.mean(labels > 0):.1%}"
    sides, tumour = (read_mask(other / kind / "LUNG1-002.nii.gz", result.scan) for kind in ("lungs", "tumour"))
    true, found = (sides > 0) & (tumour == 0), (result.axial_mask > 0) & (tumour == 0)
    yield "LUNG1-002: lung Dice, tumour aside", f"{dice(true, found):.3f}"
    has_left = (sides == 1).any(axis=(1, 2))  # The publisher's mask skips the left lung on a few slices.
    skipped = ndimage.binary_fill_holes(has_left) & ~has_left
    yield f"The same without {skipped.sum()} slices that its mask skips", f"{dice(true[~skipped], found[~skipped]):.3f}"
    for path in (other / "images/R01-001.nii.gz", *sorted((data / "ct-unlabelled").iterdir())):
        yield f"{path.name.partition('.')[0]}: ratio", f"{segmenter(path).infection_ratio:.2%}"


def simulated(segmenter: Segmenter, data: Path) -> Rows:
    healthy = chest_of(segmenter(data / "ct-unlabelled/normal002.nii.gz"))
    for kind in KINDS:
        result = segment(segmenter, chest := kind(healthy))
        right, lung = chest.infection.sum() / chest.lung.sum(), np.count_nonzero(result.axial_mask) / chest.lung.sum()
        yield f"{kind.__name__} (right: {right:.0%}): ratio; lung found", f"{result.infection_ratio:.1%}; {lung:.0%}"


def ways_of_scanning(segmenter: Segmenter, data: Path) -> Rows:
    result = segmenter(data / "ct-dicom/P002")
    yield "P002: left; right", f"{result.left.infection_ratio:.1%}; {result.right.infection_ratio:.2%}"
    yield "P002 as it is", f"{result.infection_ratio:.1%}"
    chest = chest_of(result)
    blurred = ndimage.gaussian_filter(chest.hu, (0, *(1 / chest.spacing[1:])))
    variants = {"blurred by 1 mm": replace(chest, hu=blurred), "sharpened": replace(chest, hu=2 * chest.hu - blurred)}
    for count in (2, 3):
        thick = ndimage.uniform_filter1d(chest.hu, count, axis=0)[count // 2 :: count]
        spacing = chest.spacing * (count, 1, 1)
        variants[f"in slices of {spacing[0]:.1f} mm"] = replace(chest, hu=thick, spacing=spacing)
    variants |= {f"with {hu} HU of noise": noisy(chest, hu) for hu in (40, 80, 110, 150, 250)}
    for name, variant in variants.items():
        try:
            outcome = f"{segment(segmenter, variant).infection_ratio:.1%}"
        except InputError:
            outcome = "refused"
        yield f"P002 {name} (measured noise: {noise_hu(variant.hu):.0f} HU)", outcome


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("data", type=Path, help="the folder with the data sets")
    parser.add_argument("--network")
    parser.add_argument("--bundle", type=Path)
    parser.add_argument(
        "--with-test", action="store_true", help="also score the test split, once the weights are chosen"
    )
    options = parser.parse_args()
    segmenter, data = Segmenter(network=options.network, bundle=options.bundle), options.data
    for rows in (
        real(segmenter, data, with_test=options.with_test),
        simulated(segmenter, data),
        ways_of_scanning(segmenter, data),
    ):
        for name, value in rows:
            print(f"| {name} | {value} |", flush=True)


if __name__ == "__main__":
    main()
