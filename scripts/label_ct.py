"""Make the datalist that the CT weights train on: python scripts/label_ct.py DATA OUTPUT

The scans with other diseases and the slices with lungs alone have no infection labels. They are model-labelled here, by
both shipped networks together. Wherever those are unsure, or are known to be wrong, the label is `ignore`.
"""

import argparse
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path

import numpy as np
from monai.data import MetaTensor
from monai.transforms import SpatialResample
from scipy import ndimage
from skimage.morphology import convex_hull_image

from monai_lesionseg import Segmenter
from monai_lesionseg.datasets import encode_datalist, read_cases
from monai_lesionseg.datasets.case import Case, MaskFile
from monai_lesionseg.io.files import write_bytes
from monai_lesionseg.io.image import Image
from monai_lesionseg.io.nifti import encode_nifti
from monai_lesionseg.io.pictures import encode_label_picture
from monai_lesionseg.io.readers import read_image, read_mask
from monai_lesionseg.io.tables import read_table
from monai_lesionseg.measure.components import stray_parts
from monai_lesionseg.measure.sides import dividing_columns
from monai_lesionseg.transforms.tensors import on_scan_grid

LEFT_OUT = ("LUNG1-002", "R01-001")
"""These two are in the split `train`, and are kept for checking: one has a lung mask, and the other is nearly clear."""

INSIDE, IGNORE = 1, 2


def mean_logits(teacher: Segmenter, item: dict[str, object]) -> tuple[Image, np.ndarray]:
    """The scan, and the members' mean logits of lung and infection on its grid."""
    case = teacher.prepare(item)
    teacher.infer([case])
    members = case["pred"].as_tensor().float().clamp(-8, 8).unflatten(0, (-1, 2))
    scan = case["scan"]
    target = on_scan_grid(scan.voxels[None], scan)
    logits = MetaTensor(members.mean(dim=0), case["pred"].affine)
    return scan, SpatialResample(padding_mode="border")(logits, target.affine, target.shape[1:]).numpy()


def infection_labels(hu: np.ndarray, lung: np.ndarray, logit: np.ndarray, *, covid: bool) -> np.ndarray:
    """Outside COVID-19, the teacher is trusted only where the density agrees with it."""
    parenchyma, healthy = ndimage.median_filter(hu, (1, 5, 5)), lung & (logit < 0)
    normal_hu = np.clip(np.median(hu[healthy]) + 100 if healthy.any() else -700, -730, -620)
    clear = (logit < -2) if covid else (logit < -2) | (parenchyma < normal_hu)
    opaque = (logit > 2) if covid else (logit > 2) & (parenchyma > -550)
    return np.select([~lung | clear, opaque], [0, INSIDE], IGNORE)


def hidden_lung(hu: np.ndarray, lung: np.ndarray, effusion: np.ndarray, opaque: np.ndarray) -> np.ndarray:
    """Soft tissue within a lung's outline and near dense opacity. It may be a mass that the teacher missed."""
    right, outline = np.arange(hu.shape[2]) < dividing_columns(hu, lung)[..., None], np.zeros_like(lung)
    for side in (right, ~right):
        for z, plane in enumerate((lung | effusion) & side):
            if plane.sum() > 50:
                outline[z] |= convex_hull_image(plane)
    near = ndimage.maximum_filter(lung & opaque & (hu > -300), (3, 25, 25))
    return outline & near & ~lung & ~effusion & (hu > -200)


def saved(stem: Path, region: str, scan: Image, labels: np.ndarray) -> MaskFile:
    grid, values = scan.grid, labels.astype(np.uint8)
    path = stem.with_name(f"{stem.name}-{region}.{'png' if grid.unit is None else 'nii.gz'}")
    write_bytes(
        path, encode_label_picture(values[0]) if grid.unit is None else encode_nifti(grid.from_axial(values), grid)
    )
    return MaskFile(path, {str(INSIDE): region, str(IGNORE): "ignore"})


def loose_slices(data: Path, output: Path, teacher: Segmenter) -> Iterator[Case]:
    for case in read_cases(data / "ct-slices"):  # Their publisher's lung masks take in the effusion.
        scan, (lungs, infection) = read_image(case.image), case.masks
        lung = (read_mask(lungs.path, scan) > 0) & (read_mask(data / f"ct-slices/effusion/{case.name}.png", scan) == 0)
        yield replace(case, split="train", masks=(saved(output / case.name, "lung", scan, lung), infection))
    for listed in read_cases(data / "ct-lungs-only"):
        case = replace(listed, split="train", weight=0.2, rescale=(1500 / 255, -1250))
        scan, logits = mean_logits(teacher, case.item())
        labels = infection_labels(scan.voxels, read_mask(case.masks[0].path, scan) > 0, logits[1], covid=False)
        yield replace(case, masks=(*case.masks, saved(output / case.name, "infection", scan, labels)))


def other_diseases(folder: Path, output: Path, teacher: Segmenter) -> Iterator[Case]:
    for row in read_table(folder / "cases.csv", ["case"]):
        if row["split"] != "train" or (name := row["case"]) in LEFT_OUT:
            continue
        image, fluid = (folder / kind / f"{name}.nii.gz" for kind in ("images", "effusion"))
        scan, logits = mean_logits(teacher, {"image": image})
        hu = scan.voxels
        effusion = read_mask(fluid, scan) > 0 if fluid.exists() else np.zeros(hu.shape, bool)
        lung = (logits[0] > 0) & ~effusion
        lung &= ~stray_parts(lung, 0.02)
        hidden = hidden_lung(hu, lung, effusion, logits[1] > 0)
        infection = np.where(hidden, IGNORE, infection_labels(hu, lung, logits[1], covid=name.startswith("MIDRC")))
        dry = ~(ndimage.maximum_filter(effusion, (1, 3, 3)) & (hu > -200))  # The publisher's outline is a little tight.
        labels = {"lung": (lung + IGNORE * hidden) * dry, "infection": infection * dry}
        masks = tuple(saved(output / name, region, scan, own) for region, own in labels.items())
        yield Case(name, name, image, masks, "train", 0.8 if fluid.exists() else 0.6)


def write_datalist(data: Path, output: Path) -> Path:
    """Label the data unless that is done, so that a run resumes on the same labels."""
    data, output = data.resolve(), output.resolve()
    if not (path := output / "datalist.json").exists():
        teacher = Segmenter(ensemble=True, tta=True)
        cases = [case for case in read_cases(data / "ct") if case.split != "test"]
        cases += [*loose_slices(data, output, teacher), *other_diseases(data / "ct-other", output, teacher)]
        write_bytes(path, encode_datalist(cases))
    return path


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("data", type=Path, help="the folder with the data sets")
    parser.add_argument("output", type=Path)
    print(write_datalist(**vars(parser.parse_args())))
