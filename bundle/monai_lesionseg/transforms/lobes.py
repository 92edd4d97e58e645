"""Where the lobes of a chest CT come from: a given mask, or else the shipped estimator."""

import functools
from dataclasses import dataclass
from typing import Literal

import numpy as np
import torch
from torch import nn

from monai_lesionseg.errors import InputError
from monai_lesionseg.io.files import PathLike
from monai_lesionseg.io.image import Image
from monai_lesionseg.io.readers import read_mask
from monai_lesionseg.io.region_names import LOBE_NAMES
from monai_lesionseg.io.weights import load_weights
from monai_lesionseg.measure.fissures import estimate_lobes, why_no_lobes
from monai_lesionseg.measure.lobes import as_lobe_map
from monai_lesionseg.measure.sides import INFECTION
from monai_lesionseg.networks.lobe_net import LobeNet
from monai_lesionseg.root import ROOT

LOBE_WEIGHTS = ROOT / "models/lobes/lobe_net.pt"


@dataclass(frozen=True, eq=False)
class FoundLobes:
    """A lobe map and its source, or the reason that there is none."""

    map: np.ndarray | None = None
    source: Literal["estimated", "given"] | None = None
    reason: str | None = None


@functools.cache
def lobe_network() -> nn.Module:
    with torch.random.fork_rng(devices=[]):  # Building a network draws random numbers, which the caller may count on.
        return load_weights(LobeNet(), LOBE_WEIGHTS).eval()


def find_lobes(scan: Image, mask: np.ndarray, boundary: np.ndarray, given: PathLike | None) -> FoundLobes:
    if given:
        lobe_mask = read_mask(given, scan, names=LOBE_NAMES)
        try:
            return FoundLobes(as_lobe_map(mask, lobe_mask), "given")
        except ValueError as error:
            raise InputError(f"{given}: {error}.") from error
    if reason := why_no_lobes(scan.voxels, mask, boundary):
        return FoundLobes(reason=reason)
    return FoundLobes(estimate_lobes(mask, boundary, scan.grid.axial_affine, lobe_network()), "estimated")


def outside_lobes(mask: np.ndarray, lobe_map: np.ndarray) -> list[str]:
    """A warning if a given lobe mask misses much of the lung or of the infection."""
    lung, infection = (
        1 - np.count_nonzero(lobe_map[part]) / count if (count := np.count_nonzero(part)) else 0
        for part in (mask > 0, mask == INFECTION)
    )
    if max(lung, infection) <= 0.05:
        return []
    return [
        f"{lung:.0%} of the lung and {infection:.0%} of the infection lie outside the lobe mask, "
        "and are missing from the lobes' figures."
    ]
