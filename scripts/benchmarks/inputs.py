"""The benchmark's inputs, made from the real data."""

import shutil
from dataclasses import dataclass
from pathlib import Path

import nibabel as nib
import numpy as np
from PIL import Image

from monai_lesionseg.datasets import load_split
from monai_lesionseg.io.grid import LPS_TO_RAS
from monai_lesionseg.io.hounsfield import to_hounsfield
from monai_lesionseg.io.readers import read_image
from train_weights import FOLDERS

SLICES, FEW_SLICES = 260, 26
MANY_SLICES, THIN_MM = 2600, 0.3
LARGE_PICTURE = (4000, 4000)


def write_interpolated(source: Path, slices: int, path: Path, mm: float | None = None) -> Path:
    """The scan with this many slices, as an ordinary .nii.gz.

    They span the same length, unless they are to be ``mm`` apart. The scan's end slices then repeat beyond it.
    """
    scan = to_hounsfield(read_image(source))
    last = len(scan.voxels) - 1
    step = mm / scan.grid.spacing[0] if mm else last / (slices - 1)
    places = last / 2 + step * (np.arange(slices) - (slices - 1) / 2)
    voxels = np.empty((slices, *scan.voxels.shape[1:]), np.int16)
    for plane, z in zip(voxels, places.clip(0, last), strict=True):
        plane[:] = np.rint(scan.voxels[int(z)] * (1 - z % 1) + scan.voxels[min(int(z) + 1, last)] * (z % 1))
    spacing = scan.grid.spacing * [step, 1, 1]
    path.parent.mkdir(parents=True, exist_ok=True)
    nib.save(nib.Nifti1Image(voxels.T, LPS_TO_RAS @ np.diag([*spacing[::-1], 1])), path)
    return path


@dataclass
class Inputs:
    """The folder of real ``data``, a ``folder`` to work in, and one for the generated ``scans``."""

    data: Path
    folder: Path
    scans: Path

    @property
    def series(self) -> Path:
        return self.data / "ct-dicom/P002"

    def dataset(self, task: str) -> Path:
        return self.data / FOLDERS[task]

    def scan(self, slices: int = SLICES, mm: float | None = None) -> Path:
        path = self.scans / f"ct-{slices}.nii.gz"
        return path if path.exists() else write_interpolated(self.series, slices, path, mm)

    def copies(self, count: int) -> list[Path]:
        return [Path(shutil.copy(self.scan(), self.folder / f"copy-{n}.nii.gz")) for n in range(count)]

    def pictures(self, task: str) -> list[Path]:
        return [Path(case["image"]) for case in load_split(self.dataset(task), "train")]

    def small_and_large(self, task: str) -> dict[str, Path]:
        if task == "ct":
            return {f"{slices} slices": self.scan(slices) for slices in (FEW_SLICES, SLICES)}
        small, large = self.folder / f"{task}-small.jpg", self.folder / f"{task}-large.jpg"
        if not large.exists():
            with Image.open(shutil.copy(self.pictures(task)[0], small)) as picture:
                picture.resize(LARGE_PICTURE).save(large, quality=92)
        return {"256 pixels": small, f"{LARGE_PICTURE[0]} pixels": large}
