"""Generated data sets in the layouts of nnU-Net and of the Medical Segmentation Decathlon."""

import json
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import nibabel as nib
import numpy as np
from numpy.random import Generator
from PIL import Image

type Generated = tuple[np.ndarray, np.ndarray, np.ndarray | None]
"""An image, its mask, and their affine unless they are pictures."""

CHANNELS = {"colour": ["R", "G", "B"], "mr": ["FLAIR", "T1w", "t1gd", "T2w"], "ct": ["CT"]}
LABELS = {"colour": ["red cell", "parasite"], "mr": ["edema", "necrosis", "enhancing"], "ct": ["liver", "spleen"]}
TUMOUR_REGIONS = {"whole_tumor": [1, 2, 3], "tumor_core": [2, 3], "enhancing_tumor": 3}


def distance(shape: Sequence[int], centre: Any, radii: Any) -> np.ndarray:
    """It is 1 on the surface of an ellipsoid, whose centre and radii are shares of the sides."""
    axes = np.ix_(*((np.arange(n) + 0.5) / n for n in shape))
    return np.sqrt(
        sum(((axis - middle) / radius) ** 2 for axis, middle, radius in zip(axes, centre, radii, strict=True))
    )


def colour_case(random: Generator, shape: Sequence[int] = (64, 64)) -> Generated:
    """Two discs that only their colour tells apart."""
    shape = tuple(shape + random.integers(-8, 8, 2))
    mask = np.zeros(shape, np.uint8)
    for value, x in zip(random.permutation([1, 2]), (0.27, 0.73), strict=True):
        mask[distance(shape, (random.uniform(0.25, 0.75), x), random.uniform(0.15, 0.22, 2)) < 1] = value
    colours = np.array([[190, 180, 150], [200, 60, 70], [70, 60, 200]])[mask] + random.normal(0, 12, (*shape, 3))
    return colours.clip(0, 255).astype(np.uint8), mask, None


def mr_case(random: Generator, shape: Sequence[int] = (48, 48, 6), spacing: Sequence[float] = (2, 2, 6)) -> Generated:
    """A tumour of three shells in a stripped brain. Each shows in another channel, whose gain is random."""
    tumour = distance(shape, random.uniform(0.42, 0.58, 3), (*random.uniform(0.28, 0.34, 2), 0.9))
    mask = np.sum([tumour < radius for radius in (1, 0.75, 0.5)], axis=0).astype(np.uint8)
    contrasts = np.array([[1, 1, 1, 1], [1.8, 1, 1, 1.2], [1.8, 0.5, 1, 1.2], [1.8, 0.5, 2, 1.2]])
    image = (contrasts[mask] + random.normal(0, 0.08, (*shape, 4))) * 10 ** random.uniform(1.5, 3, 4)
    brain = (distance(shape, [0.5] * 3, (0.48, 0.48, 2)) < 1) | (mask > 0)
    return (image * brain[..., None]).astype(np.float32), mask, np.diag([*spacing, 1])


def ct_case(random: Generator, shape: Sequence[int] = (64, 64, 6), spacing: Sequence[float] = (-5, -5, 8)) -> Generated:
    """A liver on the patient's right and a spleen on the left, in a body in air."""
    mask = np.zeros(shape, np.uint8)
    for value, x, radius in ((1, 0.33, 0.18), (2, 0.7, 0.12)):
        centre = np.add((x, 0.5, 0.5), random.uniform(-0.04, 0.04, 3))
        mask[distance(shape, centre, (radius, 1.3 * radius, 0.7)) < 1] = value
    hu = np.where(distance(shape, [0.5] * 3, (0.47, 0.4, 9)) < 1, np.array([20, 90, 140])[mask], -1000)
    return (hu + random.normal(0, 12, shape)).astype(np.int16), mask, np.diag([*spacing, 1])


def save(path: Path, array: np.ndarray, affine: np.ndarray | None) -> None:
    path.parent.mkdir(parents=True, exist_ok=True)
    if affine is None:
        Image.fromarray(array).save(path)
    else:
        nib.save(nib.Nifti1Image(array, affine), path)


def write_own_data(root: Path, kind: str, layout: str, count: int, **options: Any) -> np.ndarray:
    """Write ``count`` cases, and one more into ``imagesTs``, whose mask is returned.

    Args:
        layout: ``"nnunet"``, ``"nnunet-v1"`` or ``"decathlon"``.
    """
    random, ending = np.random.default_rng(0), ".png" if kind == "colour" else ".nii.gz"
    make: Any = {"colour": colour_case, "mr": mr_case, "ct": ct_case}[kind]
    names = [f"case_{n:03}" for n in range(count)]
    for name in [*names, "new"]:
        (image, mask, affine), folder = make(random, **options), root / ("imagesTr" if name in names else "imagesTs")
        if layout == "decathlon":
            save(folder / f"{name}{ending}", image, affine)
        else:
            for number, channel in enumerate(np.moveaxis(image, -1, 0) if image.ndim == 4 else [image]):
                save(folder / f"{name}_{number:04}{ending}", channel, affine)
        if name in names:
            save(root / "labelsTr" / f"{name}{ending}", mask, affine)
    for part in ("imagesTr", "labelsTr", "imagesTs"):  # The Decathlon's archives were packed on a Mac.
        (root / part / f"._case_000{ending}").write_bytes(b"\0\5\26\7")

    labels, channels = ["background", *LABELS[kind]], dict(enumerate(CHANNELS[kind]))
    description: dict[str, Any]
    if layout == "nnunet":
        description = {"channel_names": channels, "labels": {name: n for n, name in enumerate(labels)}}
        description |= {"file_ending": ending}
        if kind == "mr":
            description |= {"labels": {"background": 0, **TUMOUR_REGIONS}, "regions_class_order": [1, 2, 3]}
    else:
        training = [{"image": f"./imagesTr/{name}{ending}", "label": f"./labelsTr/{name}{ending}"} for name in names]
        description = {"modality": channels, "labels": dict(enumerate(labels)), "training": training}
        description |= {"test": [f"./imagesTs/new{ending}"]}
    (root / "dataset.json").write_text(json.dumps(description | {"numTraining": count}))
    return mask
