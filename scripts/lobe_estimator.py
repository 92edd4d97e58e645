"""Train and score the network that estimates lobes from the shape of the lungs.

    python scripts/lobe_estimator.py train DATA WEIGHTS     train on the `train` split
    python scripts/lobe_estimator.py folds DATA             cross-validate on `train`, to choose a setting
    python scripts/lobe_estimator.py test DATA              score the shipped weights on `test`

DATA holds lobe masks in lungmask's numbering, and a splits.csv with the columns mask and split.
"""

import argparse
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import torch
from scipy import ndimage
from torch.nn import functional as F
from tqdm import trange

from monai_lesionseg.io.image import Image
from monai_lesionseg.io.readers import read_image
from monai_lesionseg.io.tables import read_table
from monai_lesionseg.io.weights import load_weights, save_tensors
from monai_lesionseg.measure.boxes import bounding_box
from monai_lesionseg.measure.fissures import VIEW_SIZE, LungShape, coarsen, estimate_lobes
from monai_lesionseg.measure.lobes import LOBES
from monai_lesionseg.measure.severity import LOBE_SCORE_STEPS, score
from monai_lesionseg.measure.sides import LEFT, RIGHT
from monai_lesionseg.networks.lobe_net import LobeNet
from monai_lesionseg.transforms.lobes import LOBE_WEIGHTS

LEFT_UPPER, LEFT_LOWER, RIGHT_UPPER, RIGHT_MIDDLE, RIGHT_LOWER = range(1, 6)

BATCH_SIDES = (0, 0, 0, 1, 1, 1, 1, 1)  # More right lungs than left ones, since they have two fissures.
LEARNING_RATE, WEIGHT_DECAY = 4e-3, 0.05
AFFINE_JITTER, WARP = 0.1, 0.13  # Standard deviations, in half-widths of the view.
SOFTNESS_MM = 8  # The distance from a fissure at which the target logit is 1.
OUTLINES = ((2, 0.3), (2, 0.7), (4, 0.5), (4, 0.35))  # Blur in mm and threshold, as other tools would outline a lung.
FOLDS, PAINTINGS = 4, 20


@dataclass(frozen=True)
class Example:
    """One lung in several outlines, with the distance in mm of each cell below each of the two fissures."""

    shapes: list[LungShape]
    distances: torch.Tensor


def read_split(data: Path, split: str) -> list[Image]:
    rows = read_table(data / "splits.csv", ["mask", "split"])
    return [read_image(data / row["mask"], labels=True) for row in rows if row["split"] == split]


def example_of(case: Image, *, is_right: bool) -> Example:
    lobes = case.voxels * ((case.voxels >= RIGHT_UPPER) == is_right)
    lobes, spacing = np.pad(lobes[bounding_box(lobes)], 4), case.grid.spacing
    lung = lobes > 0
    outlines = [ndimage.gaussian_filter(lung.astype(np.float32), mm / spacing) > level for mm, level in OUTLINES]
    span = coarsen(lung, spacing)[1]
    axes = case.grid.axial_affine[:3, :3] * span
    shapes = [LungShape.of(coarsen(own, spacing)[0], axes, is_right=is_right) for own in (lung, lung, *outlines)]

    def distance_to(*values: int) -> np.ndarray:
        inside = coarsen(np.isin(lobes, values), spacing)[0][0, 0].numpy() >= 0.5
        return ndimage.distance_transform_edt(~inside, spacing * span)

    oblique = distance_to(LEFT_UPPER, RIGHT_UPPER, RIGHT_MIDDLE) - distance_to(LEFT_LOWER, RIGHT_LOWER)
    horizontal = distance_to(RIGHT_UPPER) - distance_to(RIGHT_MIDDLE) if is_right else np.zeros_like(oblique)
    return Example(shapes, torch.from_numpy(np.stack([oblique, horizontal])[None]).float())


def warped(example: Example) -> tuple[torch.Tensor, torch.Tensor]:
    """A randomly deformed view of a lung, and its distances on the grid of the network's output."""
    shape = example.shapes[int(torch.randint(len(example.shapes), ()))]
    corners = [n // 4 + 1 for n in VIEW_SIZE]  # Those of the output's cells.
    weights = (1 - 0.5 * torch.eye(3, 4)) * torch.tensor([1, 1, 1, 0.4])  # The frame already fixes scale and centre.
    affine = torch.eye(3, 4) + AFFINE_JITTER * weights * torch.randn(3, 4)
    warp = F.interpolate(WARP * torch.randn(1, 3, 5, 5, 4), corners, mode="trilinear", align_corners=True)
    points = F.affine_grid(affine[None], [1, 1, *corners], align_corners=True) + warp.movedim(1, -1)
    points = (points @ shape.frame[:3, :3].T + shape.frame[:3, 3]).movedim(-1, 1)
    fine = F.interpolate(points, VIEW_SIZE, mode="trilinear", align_corners=True).movedim(1, -1)
    middles = F.avg_pool3d(points, 2, stride=1).movedim(1, -1)
    return (
        F.grid_sample(shape.share, fine, align_corners=False),
        F.grid_sample(example.distances, middles, padding_mode="border", align_corners=False),
    )


def train(cases: Sequence[Image], steps: int) -> LobeNet:
    torch.manual_seed(0)
    examples = [[example_of(case, is_right=is_right) for case in cases] for is_right in (False, True)]
    network = LobeNet().to(memory_format=torch.channels_last_3d)
    optimizer = torch.optim.AdamW(network.parameters(), LEARNING_RATE, weight_decay=WEIGHT_DECAY, fused=True)
    schedule = torch.optim.lr_scheduler.OneCycleLR(optimizer, LEARNING_RATE, total_steps=steps, pct_start=0.1)
    is_right = torch.tensor(BATCH_SIDES, dtype=torch.bool)
    for _ in trange(steps, disable=None):
        batch = [warped(examples[side][int(torch.randint(len(cases), ()))]) for side in BATCH_SIDES]
        views, distances = map(torch.cat, zip(*batch, strict=True))
        with torch.autocast("cpu", torch.bfloat16):
            logits = network(views, is_right)
        # Only lung counts, and the horizontal fissure counts only in a right lung and above its lower lobe.
        lung = F.avg_pool3d(views, 4).sqrt()
        has_horizontal = is_right.view(-1, 1, 1, 1, 1) * torch.sigmoid((10 - distances[:, :1]) / 5)
        weights = torch.cat([lung, 1.5 * lung * has_horizontal], dim=1)
        loss = F.binary_cross_entropy_with_logits(logits, torch.sigmoid(distances / SOFTNESS_MM), weights)
        optimizer.zero_grad()
        loss.backward()
        optimizer.step()
        schedule.step()
    return network.to(memory_format=torch.contiguous_format).eval()


def paintings(case: Image, random: np.random.Generator) -> Iterator[np.ndarray]:
    """Random infection of the lung's voxels: patches about 3 cm across in 5 to 60%, more low and at the back."""
    lung = np.nonzero(case.voxels)
    height, depth = ((index - index.mean()) / index.std() for index in lung[:2])
    for _ in range(PAINTINGS):
        # Noise blurred by 9 mm has peaks 30 mm wide at half their height. Every other voxel is enough to hold it.
        noise = random.standard_normal(np.array(case.voxels.shape) // 2 + 1, np.float32)
        noise = ndimage.gaussian_filter(noise, 9 / (2 * case.grid.spacing), mode="wrap")
        field = ndimage.map_coordinates(noise / noise.std(), np.divide(lung, 2), order=1) + 0.4 * (depth - height)
        yield field > np.quantile(field, 1 - random.uniform(0.05, 0.6))


def errors(case: Image, network: LobeNet, random: np.random.Generator) -> dict[str, np.ndarray]:
    """Each lobe's Dice, and for each painting the error of each lobe's ratio and of the CT severity score."""
    sides = np.array([0, LEFT, LEFT, RIGHT, RIGHT, RIGHT], np.uint8)[case.voxels]
    unused_boundary = np.zeros(sides.shape[:2], int)  # It only gives infection its side.
    estimate = estimate_lobes(sides, unused_boundary, case.grid.axial_affine, network)
    true, estimated = case.voxels[sides > 0], estimate[sides > 0]

    def count(lobes: np.ndarray) -> np.ndarray:
        return np.bincount(lobes, minlength=6)[1:]

    ratios = np.array(
        [[count(own[infected]) / count(own) for own in (true, estimated)] for infected in paintings(case, random)]
    )
    scores = np.vectorize(lambda ratio: score(ratio, LOBE_SCORE_STEPS))(ratios).sum(axis=2)
    return {
        "Dice": 2 * count(true[true == estimated])[None] / (count(true) + count(estimated)),
        "Ratio error, points": 100 * abs(ratios[:, 1] - ratios[:, 0]),
        "Score error, points": abs(scores[:, 1:] - scores[:, :1]),
    }


def print_scores(trials: Sequence[tuple[Image, LobeNet]]) -> None:
    random = np.random.default_rng(0)
    cases = [errors(case, network, random) for case, network in trials]
    for (case, _), own in zip(trials, cases, strict=True):
        print(Path(case.source.name).name, "Dice", *(f"{dice:.3f}" for dice in own["Dice"][0]), end="; ")
        print("; ".join(f"{name} {values.mean():.2f}" for name, values in own.items() if name != "Dice"))
    for name in cases[0]:
        values = np.concatenate([case[name] for case in cases])
        worst = f"lowest {values.min():.3f}" if name == "Dice" else f"95th percentile {np.percentile(values, 95):.3f}"
        print(f"{name}: mean {values.mean():.3f}, {worst}")
        if values.shape[1] == len(LOBES):
            print("   ", ", ".join(f"{lobe} {mean:.3f}" for lobe, mean in zip(LOBES, values.mean(axis=0), strict=True)))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("action", choices=["train", "folds", "test"])
    parser.add_argument("data", type=Path)
    parser.add_argument("weights", type=Path, nargs="?", help="the file that train writes, or another for test to read")
    parser.add_argument("--steps", type=int, default=1000)
    options = parser.parse_args()
    match options.action:
        case "train":
            if options.weights is None:
                parser.error("train needs the file to write its weights to")
            save_tensors(options.weights, train(read_split(options.data, "train"), options.steps).state_dict())
        case "folds":
            cases, trials = read_split(options.data, "train"), []
            for fold in range(FOLDS):
                network = train([case for n, case in enumerate(cases) if n % FOLDS != fold], options.steps)
                trials += [(case, network) for case in cases[fold::FOLDS]]
            print_scores(trials)
        case "test":
            load_weights(network := LobeNet().eval(), options.weights or LOBE_WEIGHTS)
            print_scores([(case, network) for case in read_split(options.data, "test")])


if __name__ == "__main__":
    main()
