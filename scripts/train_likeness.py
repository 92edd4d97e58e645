"""Train the encoder that tells kinds of pictures apart, and write each shipped task's likeness.

python scripts/train_likeness.py DATA SAMPLES

SAMPLES is the folder of OpenCV's sample pictures, which Debian's opencv-doc has in examples/data.

The encoder learns to sort thumbnails into classes, through the changes that devices and exports make. Five classes are
the shipped tasks' training pictures, with their phantoms. The others stand for all that no task is for: OpenCV's and
scikit-image's photographs, generated textures, and medical pictures that are turned or recoloured. It never sees
Shenzhen or ct-slices, so that scripts/check_pictures.py can try it on other hospitals.
"""

import argparse
import math
from itertools import pairwise
from pathlib import Path

import numpy as np
import skimage.data
import torch
from monai.transforms import Compose
from PIL import Image, ImageDraw, ImageFilter
from torch import nn
from torch.nn import functional as F

from monai_lesionseg import transforms
from monai_lesionseg.datasets import read_cases
from monai_lesionseg.datasets.phantom import chest_phantom
from monai_lesionseg.engines import ConvMuon
from monai_lesionseg.io.readers import read_image
from monai_lesionseg.measure.likeness import SIDE, STRIDES, Likeness, thumbnail
from monai_lesionseg.root import ROOT
from monai_lesionseg.workflows.configs import Bundle
from monai_lesionseg.workflows.likeness import FILE_NAME
from picture_phantoms import radiograph_phantom, skin_phantom, ultrasound_phantom
from train_weights import FOLDERS

PHOTOGRAPHS = (
    "astronaut.png brick.png camera.png cell.png chelsea.png clock_motion.png coffee.png coins.png color.png grass.png "
    "gravel.png horse.png hubble_deep_field.jpg ihc.png logo.png moon.png motorcycle_left.png page.png phantom.png "
    "retina.jpg rocket.jpg text.png"
)
WIDTHS, PLACE_SIZE = (3, 24, 48, 64, 64, 96, 96), 48
STORED_SIDE, TEXTURES, BATCH = 96, 60, 128
TASK_SHARE = 0.5
"""The share of a batch that the five tasks get."""

LEAST_RADII = {"ct": 0.6, "cxr": 0.6, "breast": 0.6, "polyp": 0.6, "skin": 0.7}
"""At 0.6, a likeness of skin's training pictures refuses over 1% of its validation pictures after strong JPEG."""

type Pictures = list[np.ndarray]


def pictures_in(folder: Path, *splits: str) -> Pictures:
    return [np.asarray(Image.open(case.image)) for case in read_cases(folder) if case.split in splits]


def slices_of(hu: np.ndarray, step: int) -> Pictures:
    return [plane.clip(-1250 - 125 * (n % 2), 250 - 100 * (n % 3)) for n, plane in enumerate(hu[::step])]


def task_pictures(data: Path, *splits: str) -> dict[str, Pictures]:
    tasks = {task: pictures_in(data / folder, *splits) for task, folder in FOLDERS.items() if task != "ct"}
    tasks |= {task: [own if own.ndim == 2 else own[..., 1] for own in tasks[task]] for task in ("cxr", "breast")}
    scans = [case.image for case in read_cases(data / "ct") if case.split in splits]
    tasks["ct"] = [own for scan in scans for own in slices_of(read_image(scan).voxels, 3)]
    tasks["ct"] += pictures_in(data / "ct-lungs-only", *splits) + slices_of(chest_phantom((24, 96, 108)).hu, 1)
    for seed in range(24):
        tasks["cxr"] += [radiograph_phantom(seed=seed)[0]] * 3
        tasks["breast"].append(ultrasound_phantom(seed=seed, lesion=seed % 3 > 0)[0])
        tasks["skin"] += [skin_phantom(seed=seed, lesion=seed % 3 > 0)[0]] * 3
    return tasks


def stored(pictures: Pictures) -> torch.Tensor:
    return torch.stack([thumbnail(own, STORED_SIDE).half() for own in pictures])


def photograph_classes(samples: Path, random: np.random.Generator) -> list[torch.Tensor]:
    """Parts of each photograph: as they are, in grey, and in the colours of skin and of mucosa."""
    scenes = {path.stem.rstrip("0123456789"): path for path in sorted(samples.glob("*.[jp][pn]g"))}  # One view of each.
    classes = []
    for path in (*scenes.values(), *(Path(skimage.data.data_dir) / name for name in PHOTOGRAPHS.split())):
        (photograph := Image.open(path).convert("RGB")).thumbnail((400, 400))
        sides = min(photograph.size) * random.uniform(0.3, 1, 48)
        corners = random.uniform(size=(48, 2)) * (photograph.size - sides[:, None])
        parts = stored(
            [np.asarray(photograph.crop((*at, *at + side))) for at, side in zip(corners, sides, strict=True)]
        )
        grey = parts.mean(dim=1, keepdim=True)
        tinted = [grey ** torch.tensor(powers).half().view(3, 1, 1) for powers in ((0.4, 0.7, 0.9), (0.5, 1.5, 1.8))]
        classes += [
            grey.expand_as(parts),
            torch.cat(tinted),
        ]
        classes += [parts, parts.flip(1)] * bool((parts - grey).abs().mean() > 0.01)
    return classes


def texture_class(random: np.random.Generator) -> torch.Tensor:
    """Shapes that fall on each other, in one style. They have the edges and the statistics of ordinary scenes."""
    colours = random.integers(0, 256, (random.integers(2, 9), random.choice([1, 3]))) * np.ones(3, int)
    shapes = random.choice(["ellipse", "rectangle", "line", "polygon"], random.integers(1, 4))
    count, largest, blur = int(6 * 50 ** random.random()), 6 * 12 ** random.random(), 3 * random.random() ** 3
    noise, is_framed, pictures = 30 * random.random() ** 3, random.random() < 0.3, []
    for _ in range(32):
        draw = ImageDraw.Draw(picture := Image.new("RGB", (STORED_SIDE,) * 2, tuple(colours[0])))
        for size in np.sort(largest * random.uniform(0.15, 1, count))[::-1]:
            shape, points = (
                random.choice(shapes),
                random.uniform(0, STORED_SIDE, 2) + random.uniform(-size, size, (3, 2)),
            )
            points = points if shape in ("line", "polygon") else np.sort(points, axis=0)[::2]
            fill = tuple((random.choice(colours) * random.uniform(0.75, 1)).astype(int))
            getattr(draw, str(shape))(points.flatten().tolist(), fill=fill)
        pixels = np.asarray(picture.filter(ImageFilter.GaussianBlur(blur))) + random.normal(
            0, noise, (*picture.size, 1)
        )
        y, x = np.indices(picture.size) / STORED_SIDE - 0.5
        inside = np.hypot(y * random.uniform(2, 2.6), x * random.uniform(2, 4)) < 1 if is_framed else y < 1
        pictures.append((pixels * inside[..., None]).clip(0, 255).astype(np.uint8))
    return stored(pictures)


def altered_classes(tasks: dict[str, torch.Tensor]) -> list[torch.Tensor]:
    """What looks much like a task's pictures, and is not for its weights."""
    chests, polyps = tasks["cxr"][::4], tasks["polyp"]
    third = STORED_SIDE // 3
    edges = [chests[..., :third, :third], chests[..., -third:, third:-third], chests[..., third:-third, :third]]
    return [
        torch.cat([chests.rot90(1, (2, 3)), chests.rot90(3, (2, 3))]),
        chests.flip(2),
        F.interpolate(torch.cat(edges), STORED_SIDE, mode="bilinear"),
        torch.cat([polyps.roll(1, 1), polyps.roll(2, 1)]),
        *(own.mean(dim=1, keepdim=True).expand_as(own) for own in (polyps, tasks["skin"][::3])),
    ]


def framed(pictures: torch.Tensor, degrees: torch.Tensor, zoom: torch.Tensor) -> torch.Tensor:
    """Each picture turned and magnified by up to its own limits, stretched, and mirrored or not."""
    turn, closer, stretch, flip, down, across = torch.rand(6, len(pictures)) * 2 - 1
    angle, size = (degrees * turn).deg2rad(), 1.05 * zoom ** -closer.square()
    x, y = size * flip.sign() * 1.15**stretch, size / 1.15**stretch
    room = 0.04 + (1 - size).clamp(min=0)
    rows = [x * angle.cos(), -y * angle.sin(), room * across, x * angle.sin(), y * angle.cos(), room * down]
    grid = F.affine_grid(torch.stack(rows, 1).view(-1, 2, 3), [len(pictures), 3, SIDE, SIDE], align_corners=False)
    return F.grid_sample(pictures, grid, padding_mode="reflection", align_corners=False)


def through_an_eyepiece(pictures: torch.Tensor) -> torch.Tensor:
    """Blacken the corners of some, as a scope or a sector does."""
    place = torch.linspace(-1, 1, SIDE)
    radius, softness, chance = torch.rand(3, len(pictures), 1, 1, 1)
    inside = (0.85 + 0.5 * radius - place[:, None].hypot(place)) / (0.02 + 0.3 * softness**2)
    return torch.where(chance < 0.15, pictures * (0.5 + inside).clamp(0, 1), pictures)


def train_encoder(tasks: dict[str, torch.Tensor], samples: Path, steps: int) -> list[torch.Tensor]:
    random = np.random.default_rng(0)
    altered = altered_classes(tasks)
    others = [*photograph_classes(samples, random), *(texture_class(random) for _ in range(TEXTURES))]
    classes = [*tasks.values(), *altered, *others]
    shares = [(tasks, TASK_SHARE), (altered, 0.1), (others, 0.9 - TASK_SHARE)]
    chances = [share / len(group) for group, share in shares for _ in group]
    limits = {"cxr": (15, 1.35), "breast": (15, 1.7), "ct": (25, 1.6), "polyp": (180, 1.7), "skin": (180, 1.7)}
    degrees, zooms = torch.tensor([*map(limits.get, tasks), *[(15, 1.3)] * len(altered), *[(180, 1.3)] * len(others)]).T
    vary = Compose(
        [
            transforms.RandColourBatch(balance=1.15, saturation=1.6),
            transforms.RandProcessingBatch(tone=0.7, detail=0.5, shading=0.12),
            transforms.RandContrastBatch(gain=1.3, shift=0.1, gamma=1.5, noise=0.015),
        ]
    ).set_random_state(0)
    border = transforms.RandBorderBatch(prob=0.3, widest=0.25)
    border.set_random_state(0)

    layers = [
        nn.Sequential(nn.Conv2d(*widths, 3, stride, 1, bias=False), nn.BatchNorm2d(widths[1]), nn.ReLU())
        for widths, stride in zip(pairwise(WIDTHS), STRIDES, strict=True)
    ]
    last, proxies = nn.Linear(WIDTHS[-1], PLACE_SIZE), nn.Parameter(torch.randn(len(classes) - 5, PLACE_SIZE - 5) / 7)
    encoder = nn.Sequential(*layers, nn.AdaptiveAvgPool2d(1), nn.Flatten(), last).to(memory_format=torch.channels_last)
    optimizer = ConvMuon([*encoder.parameters(), proxies], lr=0.01, weight_decay=0.05)
    for step in range(steps):
        for group in optimizer.param_groups:
            group["lr"] = 0.01 * min((step + 1) / 40, 0.5 + 0.5 * math.cos(math.pi * step / steps))
        drawn = torch.from_numpy(random.choice(len(classes), BATCH, p=chances))
        pictures = torch.stack([classes[own][random.integers(len(classes[own]))] for own in drawn]).float()
        is_grey = (pictures[:, :1] == pictures[:, 1:]).flatten(1).all(dim=1).view(-1, 1, 1, 1)
        pictures = framed(pictures, degrees[drawn], zooms[drawn])
        negative = (drawn == list(tasks).index("cxr")) & (torch.rand(BATCH) < 0.05)  # The task has a message for it.
        pictures[negative] = 1 - pictures[negative]
        pictures = through_an_eyepiece(vary({"image": pictures})["image"])
        pictures = border({"image": pictures, "label": pictures[:, :1]})["image"]
        pictures = torch.where(is_grey, pictures.mean(dim=1, keepdim=True), pictures)
        places = F.normalize(encoder((pictures - 0.5).contiguous(memory_format=torch.channels_last)))
        # Each task has an axis of its own, and the other classes share the remaining ones.
        cosines = torch.cat([places[:, :5], places[:, 5:] @ F.normalize(proxies).T], dim=1)
        task_or_none = F.cross_entropy(8 * F.pad(places[:, :5], [0, 1], value=0.5), drawn.clamp(max=5))
        loss = 2 * task_or_none + 0.3 * F.cross_entropy(14 * cosines, drawn) + (1 - cosines[range(BATCH), drawn]).mean()
        optimizer.zero_grad()
        loss.backward()
        optimizer.step()
        if step % 100 == 0:
            print(f"Step {step} of {steps}: loss {loss.item():.3f}", flush=True)
    folded = [nn.utils.fuse_conv_bn_eval(*layer.eval()[:2]) for layer in layers]
    return [part.detach().half().float().contiguous() for own in (*folded, last) for part in (own.weight, own.bias)]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path, help="the folder with the data sets")
    parser.add_argument("samples", type=Path, help="the folder of OpenCV's sample pictures")
    parser.add_argument("--steps", type=int, default=2500, help="0 keeps the shipped encoder")
    options = parser.parse_args()
    torch.manual_seed(0)
    if options.steps:
        tasks = {task: stored(own) for task, own in task_pictures(options.data, "train").items()}
        encoder = train_encoder(tasks, options.samples, options.steps)
    else:
        encoder = list(Likeness.read(ROOT / "models" / FILE_NAME).encoder)
    for task, pictures in task_pictures(options.data, "train", "val").items():
        pictures += pictures_in(options.data / "shenzhen", "train", "val") if task == "cxr" else []
        subject, no_balls = Bundle.choose(task).config()["subject"], (torch.empty(0, PLACE_SIZE), torch.empty(0))
        likeness = Likeness(subject, encoder, LEAST_RADII[task], *no_balls).widened(pictures)
        for folder in (task, *["."] * (task == "ct")):  # The root bundle's weights lie in models/ itself.
            likeness.write(ROOT / "models" / folder / FILE_NAME)
        print(f"{task}: {len(likeness.centres)} centres, with a radius of {likeness.radii.max():.2f}")


if __name__ == "__main__":
    main()
