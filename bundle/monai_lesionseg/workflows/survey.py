"""Read a whole data set once, for the facts that a plan is made from."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial
from pathlib import Path

import numpy as np

from monai_lesionseg.datasets.case import Case
from monai_lesionseg.datasets.datalist import refuse_cases
from monai_lesionseg.io.appearance import sample_of
from monai_lesionseg.io.dicom_headers import tags_of
from monai_lesionseg.io.discovery import discover
from monai_lesionseg.measure.boxes import bounding_box
from monai_lesionseg.measure.regions import Regions
from monai_lesionseg.transforms import LoadOwnScand, LoadTruthd
from monai_lesionseg.transforms.own import possible_kinds
from monai_lesionseg.transforms.tensors import Data
from monai_lesionseg.workflows.pipeline import Failure
from monai_lesionseg.workflows.training_cases import outcomes_of

PICTURE_MODALITIES = ("OT", "CR", "DX", "MG", "XA", "RF", "US", "MR", "ES", "XC", "DMS", "OP", "GM", "SM")

_SAMPLED_VOXELS = 500


@dataclass(frozen=True, eq=False)
class Facts:
    """What one case is like. Axes are those of the axial view, and a region that the case lacks has NaN.

    Attributes:
        modality: that of a DICOM header, or empty.
        ranges: ``(channels, 2)``, the lowest and highest value of each channel.
        labelled_values: ``(channels, n)``, a sample of the values within the labels.
        centres: ``(regions, 3)``, where each region lies, as a share of each side.
        widths: ``(regions, 3)``, the mean length of a line through each region, as a share of each side.
        last_region_shares: for each axis, the share of slices that show the last region.
    """

    is_picture: bool
    channels: int
    kinds: set[str]
    modality: str
    shape: tuple[int, ...]
    spacing: np.ndarray
    ranges: np.ndarray
    labelled_values: np.ndarray
    centres: np.ndarray
    widths: np.ndarray
    last_region_shares: np.ndarray

    @property
    def form(self) -> str:
        """What all images of a data set must have in common."""
        return f"a {'picture' if self.is_picture else 'volume'} of {self.channels} channel{'s' * (self.channels > 1)}"


def survey(cases: Sequence[Case], regions: Regions) -> list[Facts]:
    """The facts of each case, or an error that lists every case that cannot be trained on."""
    outcomes = list(outcomes_of([case.item() for case in cases], partial(_facts_of, LoadTruthd(regions, {}))))
    good = [facts for facts in outcomes if isinstance(facts, Facts)]
    usual = Counter(facts.form for facts in good).most_common(1)
    problems = []
    for case, own in zip(cases, outcomes, strict=True):
        if isinstance(own, Failure):
            problems.append(own.message)
        elif own.form != usual[0][0]:
            problems.append(f"{case.image}: it is {own.form}, and most are {usual[0][0]}. One model takes one form.")
        elif case.channels and own.channels != len(case.channels) and (own.channels > 1 or not own.is_picture):
            problems.append(f"{case.image}: it is {own.form}, and the data set names {', '.join(case.channels)}.")
    if problems:
        raise refuse_cases(problems)
    return good


def _facts_of(load_truth: LoadTruthd, item: Data) -> Facts:
    load = LoadOwnScand(("CT", "MR"), channels=None)
    if not discover(Path(item["image"]), load.wanted).sources:
        load = LoadOwnScand(PICTURE_MODALITIES, volumes=False, channels=None)
    case = load_truth(load(item))
    scan, image, label = case["scan"], case["image"].as_tensor().numpy(), case["label"].as_tensor().numpy()
    labelled = np.flatnonzero(label.max(axis=0) > 0)
    sampled = np.random.default_rng(0).choice(labelled, _SAMPLED_VOXELS) if labelled.size else labelled
    centres, widths, shares = np.stack([_shape_of(region > 0) for region in label], axis=1)
    return Facts(
        is_picture=scan.grid.unit is None,
        channels=1 if scan.voxels.ndim == 4 else len(image),
        kinds=possible_kinds(scan),
        modality=tags_of(scan.source.files[0], ["Modality"])["Modality"] if "dicom" in scan.source.format else "",
        shape=label.shape[1:],
        spacing=scan.grid.spacing,
        ranges=np.array([(sample.min(), sample.max()) for sample in (sample_of(own, 64) for own in image)]),
        labelled_values=image[:, *np.unravel_index(sampled, label.shape[1:])].astype(np.float32),
        centres=centres,
        widths=widths,
        last_region_shares=np.nan_to_num(shares[-1]),
    )


def _shape_of(region: np.ndarray) -> np.ndarray:
    """Along each axis and as shares of its length: a region's centre, its mean width, and the slices that show it."""
    if not region.any():
        return np.full((3, 3), np.nan)
    box, figures = bounding_box(region), []
    part = region[box]
    for axis, length in enumerate(region.shape):
        areas = np.count_nonzero(np.moveaxis(part, axis, 0), axis=(1, 2))
        edges = np.count_nonzero(np.diff(part, axis=axis, prepend=False, append=False))
        centre = np.average(np.arange(length)[box[axis]] + 0.5, weights=areas)
        figures.append(np.array([centre, 2 * areas.sum() / edges, np.count_nonzero(areas)]) / length)
    return np.transpose(figures)
