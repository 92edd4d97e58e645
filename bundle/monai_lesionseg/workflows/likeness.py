"""Refuse a picture that is unlike those that the weights were trained on. Their likeness is a file beside them."""

import contextlib
import functools
import os
from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import replace
from pathlib import Path

from monai_lesionseg.choices import SHIPPED_TASKS
from monai_lesionseg.errors import InputError, user_errors
from monai_lesionseg.io.files import PathLike
from monai_lesionseg.io.image import Image, Source, format_of
from monai_lesionseg.io.readers import read_image
from monai_lesionseg.measure.likeness import Likeness
from monai_lesionseg.root import ROOT
from monai_lesionseg.transforms.pictures import refused_or_doubted
from monai_lesionseg.transforms.tensors import Data

FILE_NAME = "likeness.npz"


def likeness_beside(weights: PathLike) -> Likeness | None:
    path = Path(weights).with_name(FILE_NAME)
    return Likeness.read(path) if path.exists() else None


def keep_likeness(likeness: Likeness | None, bundle: Path) -> None:
    if likeness is not None:
        likeness.write(bundle / "models" / FILE_NAME)


def require_alike(case: Data, likeness: Likeness | None, labels: Mapping[str, str]) -> Data:
    """Pass a case on, unless it is a picture unlike the likeness. One that has ``insist`` only gets a warning.

    A case with labels passes too: its score says more about the weights than its looks do.
    """
    scan: Image = case["scan"]
    if "masks" in case or "label" in case:
        return case
    if likeness is None or scan.grid.unit is not None or likeness.distance(scan.voxels[0]) <= 1:
        return case
    doubt = f"unlike any {likeness.subject} in which these weights learned to mark {', '.join(labels.values())}"
    return case | {"scan": refused_or_doubted(scan, doubt, case, _advice(scan))}


@contextlib.contextmanager
def advising(image: object, task: str) -> Iterator[None]:
    """Add to the refusal of a picture file which other shipped task it is for, if there is one."""
    try:
        with user_errors():
            yield
    except InputError as error:
        advice = ""
        if isinstance(image, str | os.PathLike | Source) and format_of(Path(str(image))) == "picture":
            with contextlib.suppress(InputError):
                advice = _advice(read_image(image), task)
        if not advice:
            raise
        raise InputError(f"{error}{advice}") from error.__cause__


def learn_likeness(
    items: Iterable[Data], load: Callable[[Data], Data], subject: str, initial_weights: PathLike | None
) -> Likeness | None:
    """The likeness of a run's pictures, and of all that its initial weights took. None refuses nothing."""
    start = likeness_beside(initial_weights) if initial_weights else _shipped("ct").emptied()
    if start is None:
        return None
    flat = (item for item in items if format_of(Path(item["image"])) not in ("nifti", "itk"))
    scans = (load(item)["scan"] for item in flat if not Path(item["image"]).is_dir())
    likeness = replace(start, subject=subject).widened(scan.voxels[0] for scan in scans if scan.grid.unit is None)
    return likeness if len(likeness.centres) else None


def _advice(scan: Image, but: str = "") -> str:
    distance, task = min((_shipped(task).distance(scan.voxels[0]), task) for task in SHIPPED_TASKS)
    return f" It looks like a {_shipped(task).subject}, for --task {task}." if distance <= 1 and task != but else ""


@functools.cache
def _shipped(task: str) -> Likeness:
    return Likeness.read(ROOT / "models" / task / FILE_NAME)
