"""Train and score the network that estimates lobes from the shape of the lungs.

    python scripts/lobe_estimator.py train DATA WEIGHTS     train on the `train` split
    python scripts/lobe_estimator.py folds DATA             cross-validate on `train`, to choose a setting
    python scripts/lobe_estimator.py test DATA              score the shipped weights on `test`

DATA holds lobe masks in lungmask's numbering, and a splits.csv with the columns mask and split.
"""

import argparse
from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from pathlib import Path
from typing import Self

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

RIGHT_SHARE = 5 / 8  # A batch has more right lungs than left ones, since they have two fissures.
LEARNING_RATE, WEIGHT_DECAY = 6e-3, 0.1
AFFINE_JITTER = 0.1  # A standard deviation, in half-widths of the view.
BLENDED_SHARE = 0.75  # So many lungs of a batch lie between those of two patients.
SOFTNESS_MM = 8  # The distance from a fissure at which the target logit is 1.
BOX_MM = (416, 320, 256)  # It holds any one lung with a margin.
FOLDS, PAINTINGS = 4, 20


@dataclass(frozen=True)
class Setting:
    """How to train. ``warp`` is the standard deviation of the random deformation, in half-widths of the view."""

    steps: int
    batch_size: int
    warp: float
    device: str


@dataclass(frozen=True)
class Lungs:
    """The lungs of N patients, left ones first. Each is given by distances, so that two can be blended.

    Attributes:
        fields: ``(2, N, 4, slices, rows, columns)``. The first two are the depth within the lung in cells, for its
            own outline and for a rounded one. Clamped to 0..1, a depth is the share of the cell that is lung. The
            other two are the distance in mm below the oblique fissure and below the horizontal one.
        frames: ``(2, N, 4, 4)``, as in :class:`LungShape`.
    """

    fields: torch.Tensor
    frames: torch.Tensor

    @classmethod
    def of(cls, cases: Sequence[Image], device: str) -> Self:
        with ThreadPoolExecutor() as pool:
            lungs = pool.map(describe_lung, [*cases, *cases], [False] * len(cases) + [True] * len(cases))
        return cls(*(torch.stack(part).unflatten(0, (2, -1)).to(device) for part in zip(*lungs, strict=True)))

    def sample(self, sides: torch.Tensor, points: torch.Tensor) -> torch.Tensor:
        """The fields of a random lung of each of these sides, at ``(batch, D, H, W, 3)`` points of its view."""
        chosen = sides, torch.randint(self.frames.shape[1], sides.shape, device=sides.device)
        frames = self.frames[chosen]
        on_grid = torch.baddbmm(frames[:, None, :3, 3], points.flatten(1, 3), frames[:, :3, :3].mT)
        return F.grid_sample(self.fields[chosen], on_grid.view_as(points), padding_mode="border", align_corners=False)


def read_split(data: Path, split: str) -> list[Image]:
    rows = read_table(data / "splits.csv", ["mask", "split"])
    return [read_image(data / row["mask"], labels=True) for row in rows if row["split"] == split]


def describe_lung(case: Image, is_right: bool) -> tuple[torch.Tensor, torch.Tensor]:
    """One lung's fields and frame, as :class:`Lungs` holds them."""
    lobes, spacing = case.voxels * ((case.voxels >= RIGHT_UPPER) == is_right), case.grid.spacing
    lobes = lobes[bounding_box(lobes)]
    margins = np.rint(BOX_MM / spacing).astype(int) - lobes.shape
    lobes = np.pad(lobes, [(margin // 2, margin - margin // 2) for margin in margins])
    share, span = coarsen(lobes > 0, spacing)
    frame = LungShape.of(share, case.grid.axial_affine[:3, :3] * span, is_right=is_right).frame

    def cells_to(part: np.ndarray) -> np.ndarray:
        return ndimage.distance_transform_edt(~part)

    def mm_to(*values: int) -> np.ndarray:
        return cells_to(coarsen(np.isin(lobes, values), spacing)[0][0, 0].numpy() >= 0.5) * (spacing * span).mean()

    cells = share[0, 0].numpy()
    depth = cells + (cells_to(cells < 1) - 1).clip(min=0) - (cells_to(cells > 0) - 1).clip(min=0)
    oblique = mm_to(LEFT_UPPER, RIGHT_UPPER, RIGHT_MIDDLE) - mm_to(LEFT_LOWER, RIGHT_LOWER)
    horizontal = mm_to(RIGHT_UPPER) - mm_to(RIGHT_MIDDLE) if is_right else np.zeros_like(oblique)
    return torch.from_numpy(np.stack([depth, ndimage.gaussian_filter(depth, 1), oblique, horizontal])).float(), frame


def random_batch(lungs: Lungs, sides: torch.Tensor, warp: float) -> tuple[torch.Tensor, torch.Tensor]:
    """Deformed views of random lungs, and their distances below the fissures on the grid of the network's output."""
    count, device = len(sides), sides.device

    def uniform() -> torch.Tensor:
        return torch.rand(count, 1, 1, 1, 1, device=device)

    identity = torch.eye(3, 4, device=device)
    jitter = AFFINE_JITTER * (1 - 0.5 * identity) * torch.randn(count, 3, 4, device=device)
    jitter[..., 3] *= 0.4  # The frame already fixes scale and centre.
    lattice = F.affine_grid(identity + jitter, [count, 1, 5, 5, 4], align_corners=True).movedim(-1, 1)
    lattice = lattice + warp * torch.randn_like(lattice)
    points = F.interpolate(lattice, VIEW_SIZE, mode="trilinear", align_corners=True).movedim(1, -1).contiguous()

    blend = uniform() * (uniform() < BLENDED_SHARE)
    fields = torch.lerp(lungs.sample(sides, points), lungs.sample(sides, points), blend)
    # Other tools outline a lung more roundly than these masks do, and a little wider or tighter.
    depth = torch.lerp(fields[:, :1], fields[:, 1:2], uniform()) + 0.3 * (2 * uniform() - 1)
    return depth.clamp(0, 1), F.avg_pool3d(fields[:, 2:], 4)


def train(lungs: Lungs, setting: Setting) -> LobeNet:
    torch.manual_seed(0)
    network = LobeNet().to(setting.device).to(memory_format=torch.channels_last_3d)
    optimizer = torch.optim.AdamW(network.parameters(), LEARNING_RATE, weight_decay=WEIGHT_DECAY, fused=True)
    schedule = torch.optim.lr_scheduler.OneCycleLR(optimizer, LEARNING_RATE, total_steps=setting.steps, pct_start=0.1)
    is_right = torch.arange(setting.batch_size, device=setting.device) < RIGHT_SHARE * setting.batch_size
    for _ in trange(setting.steps, disable=None):
        views, distances = random_batch(lungs, is_right.long(), setting.warp)
        with torch.autocast(views.device.type, torch.bfloat16):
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
    return network.cpu().to(memory_format=torch.contiguous_format).eval()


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
    with ThreadPoolExecutor() as pool:
        cases = list(pool.map(errors, *zip(*trials, strict=True), np.random.default_rng(0).spawn(len(trials))))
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
    parser.add_argument("--steps", type=int, default=600)
    parser.add_argument("--batch-size", type=int, default=128)
    parser.add_argument("--warp", type=float, default=0.13)
    parser.add_argument("--device", default="cpu")
    options = parser.parse_args()
    setting = Setting(options.steps, options.batch_size, options.warp, options.device)
    match options.action:
        case "train":
            if options.weights is None:
                parser.error("train needs the file to write its weights to")
            lungs = Lungs.of(read_split(options.data, "train"), setting.device)
            save_tensors(options.weights, train(lungs, setting).state_dict())
        case "folds":
            cases, trials = read_split(options.data, "train"), []
            lungs = Lungs.of(cases, setting.device)
            for fold in range(FOLDS):
                kept = [n for n in range(len(cases)) if n % FOLDS != fold]
                network = train(Lungs(lungs.fields[:, kept], lungs.frames[:, kept]), setting)
                trials += [(case, network) for case in cases[fold::FOLDS]]
            print_scores(trials)
        case "test":
            load_weights(network := LobeNet().eval(), options.weights or LOBE_WEIGHTS)
            print_scores([(case, network) for case in read_split(options.data, "test")])


if __name__ == "__main__":
    main()
