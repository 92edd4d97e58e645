"""Check that speed costs no accuracy: python scripts/check_shortcuts.py DATA [--network NAME | --bundle BUNDLE]

Each labelled CT is segmented as by default, and again with every slice through the network in single precision. No
labelled scan has slices thin enough to be thinned out, so each is also interpolated to thin slices, with the noise of
its own that a thin slice has, and gets small painted lesions. The exit code is 1 if a case loses too much Dice, if
its ratio moves too far, or if a lesion of 5 mm is lost.
"""

import argparse
from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass, replace
from itertools import cycle, islice, product
from pathlib import Path

import nibabel as nib
import numpy as np

from monai_lesionseg import Segmenter
from monai_lesionseg.datasets import load_split
from monai_lesionseg.measure.sides import INFECTION
from monai_lesionseg.transforms import LoadTruthd
from monai_lesionseg.workflows.configs import Bundle, resolve

MAX_DICE_LOSS, MAX_RATIO_POINTS = 0.005, 0.2
THIN_MM, THIN_NOISE_HU = (1.0, 0.625, 1.25), 25  # The cases take the thicknesses in turn.
LESION_MM, LESION_HU, LESIONS = (5, 10), (-500, -300, -100), 24  # The lesions take these in turn.


@dataclass(frozen=True)
class Labelled:
    """A scan in the axial view, its true lung and infection, and the size and voxels of each painted lesion."""

    hu: np.ndarray
    affine: np.ndarray
    truth: np.ndarray
    painted: tuple[tuple[float, tuple[np.ndarray, ...]], ...] = ()

    @property
    def slice_mm(self) -> float:
        return float(np.linalg.norm(self.affine[:3, 0]))

    def thinner(self, mm: float, random: np.random.Generator) -> Labelled:
        places = np.arange(0, len(self.hu) - 1, mm / self.slice_mm)
        hu = np.empty((len(places), *self.hu.shape[1:]), np.int16)
        for plane, z in zip(hu, places, strict=True):
            noise = THIN_NOISE_HU * random.standard_normal(plane.shape, np.float32)
            plane[:] = np.rint(self.hu[int(z)] * (1 - z % 1) + self.hu[int(z) + 1] * (z % 1) + noise)
        nearest = np.rint(places).astype(int)
        return Labelled(hu, self.affine @ np.diag([mm / self.slice_mm, 1, 1, 1]), self.truth[:, nearest])

    def with_small_lesions(self, random: np.random.Generator) -> Labelled:
        """Paint balls into the scan and its truth, each within healthy lung and apart from the others."""
        spacing = np.linalg.norm(self.affine[:3, :3], axis=0)
        reach = np.ceil(0.75 * max(LESION_MM) / spacing).astype(int)
        offsets = np.indices(2 * reach + 1).reshape(3, -1).T - reach
        diameters, painted = 2 * np.linalg.norm(offsets * spacing, axis=1), []
        for mm, hu in islice(cycle(product(LESION_MM, LESION_HU)), LESIONS):
            for centre in random.integers(reach, self.hu.shape - reach, (1000, 3)):
                lung, infection = self.truth[:, *(centre + offsets).T]
                if lung.all() and not infection.any():
                    voxels = tuple((centre + offsets[diameters <= mm]).T)
                    self.hu[voxels], self.truth[1][voxels] = hu, True
                    painted.append((mm, voxels))
                    break
        return replace(self, painted=tuple(painted))

    def scores(self, segmenter: Segmenter) -> tuple[np.ndarray, np.ndarray]:
        """The Dice of the lung and of the infection with the ratio in percent, and which painted lesions are found."""
        result = segmenter(nib.Nifti1Image(self.hu, self.affine))
        found = result.axial_mask > 0, result.axial_mask == INFECTION
        dices = [2 * np.sum(own & true) / (own.sum() + true.sum()) for own, true in zip(found, self.truth, strict=True)]
        lesions = np.array([found[1][voxels].any() for _, voxels in self.painted], bool)
        return np.array([*dices, 100 * (result.infection_ratio or 0)]), lesions


def segmenters(bundle: Bundle) -> tuple[Segmenter, Segmenter]:
    """The one that users get, and one without any shortcut."""
    parsers = bundle.open(), bundle.open(follow_lungs=False, runtime="f32")
    quick, thorough = (Segmenter(model=resolve(parser, "model"), device="cpu") for parser in parsers)
    return quick, thorough


def labelled_scans(data: Path, segmenter: Segmenter) -> Iterator[tuple[str, Labelled]]:
    model, random = segmenter.model, np.random.default_rng(0)
    for number, item in enumerate(load_split(data / "ct", "all")):
        case = LoadTruthd(model.regions, model.labels)(model.load_scan(item))
        scan = Labelled(case["scan"].voxels, case["scan"].grid.axial_affine, case["label"].numpy() > 0)
        yield item["case"], scan
        yield item["case"], scan.thinner(THIN_MM[number % len(THIN_MM)], random).with_small_lesions(random)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("data", type=Path, help="the folder with the data sets")
    parser.add_argument("--network", help="a shipped network other than the default")
    parser.add_argument("--bundle", type=Path, help="a trained CT bundle")
    options = parser.parse_args()

    quick, thorough = segmenters(Bundle.choose(network=options.network, bundle=options.bundle))
    print(f"{'Change with the shortcuts':28}{'mm':>6}{'lung Dice':>12}{'infection Dice':>16}{'ratio, points':>15}")
    changes = []
    lesions: list[tuple[float, bool, bool]] = []
    for name, scan in labelled_scans(options.data, quick):
        figures, found = zip(scan.scores(quick), scan.scores(thorough), strict=True)
        changes.append(figures[0] - figures[1])
        lesions += zip((mm for mm, _ in scan.painted), *found, strict=True)
        print("{:28}{:6.2f}{:+12.4f}{:+16.4f}{:+15.3f}".format(name, scan.slice_mm, *changes[-1]), flush=True)
    dice_loss, points = -np.min(np.array(changes)[:, :2]), np.max(np.abs(changes)[:, 2])
    print(f"Worst of {len(changes)}: {dice_loss:.4f} Dice lost, and {points:.3f} points of ratio.")
    counts = Counter(lesions)
    print("Painted lesions found by both, by neither, only with the shortcuts, and only without them:")
    for mm in LESION_MM:
        print(f"{mm} mm:", *(counts[mm, *own] for own in ((True, True), (False, False), (True, False), (False, True))))
    if dice_loss > MAX_DICE_LOSS or points > MAX_RATIO_POINTS or counts[min(LESION_MM), False, True]:
        raise SystemExit(f"The limits are {MAX_DICE_LOSS} Dice, {MAX_RATIO_POINTS} points, and no lesion of 5 mm lost.")


if __name__ == "__main__":
    main()
