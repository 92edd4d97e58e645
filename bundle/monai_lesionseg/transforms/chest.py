"""Transforms particular to lungs: their parts, their sides and their figures."""

from collections.abc import Sequence
from dataclasses import asdict

import numpy as np
import torch
from monai.transforms import Transform

from monai_lesionseg.errors import InputError
from monai_lesionseg.io.image import Image
from monai_lesionseg.io.readers import read_mask
from monai_lesionseg.measure.body import body_box
from monai_lesionseg.measure.chest import Chest, measure_chest
from monai_lesionseg.measure.components import stray_parts, weak_parts
from monai_lesionseg.measure.coverage import cut_ends, slice_areas
from monai_lesionseg.measure.lobes import measure_lobes
from monai_lesionseg.measure.sides import INFECTION, LEFT, RIGHT, code_sides, dividing_columns, share_on_right
from monai_lesionseg.transforms.load import Data

_MIN_LUNG_SHARE = 0.025  # Of the body's box, in the slice with the most lung.


class DropStrayLungd(Transform):
    """Clear the first channel of ``pred`` in its small parts: bowel gas, or air in a pillow.

    Args:
        min_share: the smallest part to keep, as a share of all lung. A collapsed lung is well above the default.
    """

    def __init__(self, min_share: float = 0.02) -> None:
        self.min_share = min_share

    def __call__(self, data: Data) -> Data:
        lung = data["pred"].reshape(data["pred"].shape[-4:])[0]
        # In a lone slice, a lung's recesses are small parts that only the next slices would join.
        min_share = self.min_share if len(lung) > 1 else self.min_share / 4
        stray = stray_parts((lung > 0).cpu().numpy(), min_share)
        for z in np.flatnonzero(stray.any(axis=(1, 2))):
            lung[z].masked_fill_(torch.from_numpy(stray[z]).to(lung.device), -8)
        return data


class SmoothInfectiond(Transform):
    """Blend the second channel of ``pred`` along the body axis.

    The network sees only a slice and two neighbours. A lesion continues in the next slices, and a vessel, a fissure or
    the diaphragm's dome that is cut at a flat angle does not.

    Args:
        sigma_mm: the width of the Gaussian.
        limit: logits are first clipped to this, so that a small lesion is not outvoted by certain neighbours.
        bias: added afterwards, to give back the volume that blending takes from a lesion's ends.
    """

    def __init__(self, sigma_mm: float = 3.0, limit: float = 6.0, bias: float = 0.5) -> None:
        self.sigma_mm, self.limit, self.bias = sigma_mm, limit, bias

    def __call__(self, data: Data) -> Data:
        infection = data["pred"].reshape(data["pred"].shape[-4:])[1]
        places = torch.arange(len(infection), device=infection.device) * float(data["scan"].grid.spacing[0])
        blended = torch.empty_like(infection)
        for start in range(0, len(infection), 16):
            own = places[start : start + 16]
            near = ((places > own[0] - 3 * self.sigma_mm) & (places < own[-1] + 3 * self.sigma_mm)).nonzero()[:, 0]
            weights = torch.softmax(-0.5 * ((own[:, None] - places[near]) / self.sigma_mm) ** 2, dim=1)
            logits = infection[near[0] : near[-1] + 1].float().clamp_(-self.limit, self.limit)
            blended[start : start + 16] = torch.tensordot(weights, logits, dims=1).add_(self.bias)
        infection.copy_(blended)
        return data


class AdaptToAerationd(Transform):
    """Shift the second channel of ``pred`` by how dark the scan's healthy lung is, and clear its weak parts.

    Ground glass is opacity relative to the patient's own lung, which is darker after a deep breath. Against the
    labels, the network sees too little in dark lungs and too much in bright ones. A picture has no true HU.

    Args:
        usual_hu: the median density of healthy lung that needs no shift.
        slope: logits for each HU below it.
        limits: the lowest and highest shift.
        peak: the logit that a part must reach without a rising shift, which thus widens lesions and makes none.
    """

    def __init__(
        self, usual_hu: float = -810, slope: float = 0.025, limits: Sequence[float] = (-0.75, 1.5), peak: float = 2
    ) -> None:
        self.usual_hu, self.slope, self.limits, self.peak = usual_hu, slope, limits, peak

    def __call__(self, data: Data) -> Data:
        (lung, infection), scan = data["pred"].reshape(data["pred"].shape[-4:])[:2], data["scan"]
        if scan.grid.unit is None:
            return data
        healthy = ((lung[:, ::3, ::3] > 0) & (infection[:, ::3, ::3] < 0)).nonzero().cpu().numpy()
        if not len(healthy):
            return data
        rows, columns = (
            (side.start + (3 * index + 0.5) * (side.stop - side.start) / cells).astype(int)
            for side, index, cells in zip(data["box"], healthy.T[1:], lung.shape[1:], strict=True)
        )
        darkness = self.usual_hu - float(np.median(scan.voxels[healthy[:, 0], rows, columns]))
        shift = min(max(self.slope * darkness, self.limits[0]), self.limits[1])
        clear_weak_parts(infection.add_(shift), self.peak + max(shift, 0))
        return data


def clear_weak_parts(logits: torch.Tensor, peak: float) -> None:
    """Make each part of the positive logits negative if it nowhere reaches ``peak``: a guess, not a lesion."""
    weak = weak_parts((logits > 0).cpu().numpy(), (logits >= peak).cpu().numpy())
    logits.masked_fill_(torch.from_numpy(weak).to(logits.device), -1)


class SplitSidesd(Transform):
    """Recode ``mask`` as 1 left lung, 2 right lung and 3 infection, and keep the ``boundary`` between the sides."""

    def __call__(self, data: Data) -> Data:
        boundary = dividing_columns(data["scan"].voxels, data["mask"])
        return data | {"mask": code_sides(data["mask"], boundary), "boundary": boundary}


class LoadChestMaskd(Transform):
    """Read an item's ``given_mask``, such as one that a person corrected, in place of a predicted ``mask``."""

    def __call__(self, data: Data) -> Data:
        path, scan = data["given_mask"], data["scan"]
        mask = read_mask(path, scan, allowed=(LEFT, RIGHT, INFECTION))
        boundary = dividing_columns(scan.voxels, mask)
        left, right = (share_on_right(mask == label, boundary) for label in (LEFT, RIGHT))
        coding = "A mask must have 1 for the left lung, 2 for the right lung and 3 for infection."
        if sum([left is not None, right is not None, mask.max() == INFECTION]) == 1:
            raise InputError(f"{path}: it has a single label, which could be lung or infection. {coding}")
        if (left is not None and left > 0.25) or (right is not None and right < 0.75):
            raise InputError(f"{path}: its labels 1 and 2 do not lie on the patient's left and right. {coding}")
        return data | {"mask": mask, "boundary": boundary}


class MeasureChestd(Transform):
    """Put the figures and warnings of ``mask`` into ``result``, or refuse a scan that shows no lung."""

    def __call__(self, data: Data) -> Data:
        scan, mask = data["scan"], data["mask"]
        voxel_ml = scan.grid.voxel_ml
        chest = measure_chest(scan.voxels, mask, data["boundary"], voxel_ml, true_hu=scan.grid.unit is not None)
        _require_lung(scan, mask, chest)
        result, warnings = asdict(chest), [*scan.warnings, *_doubts(scan, mask, chest)]
        if "lobe_mask" in data:
            try:
                lobes = measure_lobes(mask, data["lobe_mask"], voxel_ml)
            except ValueError as error:
                raise InputError(f"{data['lobes']}: {error}.") from error
            result |= {"ct_severity_score": lobes.ct_severity_score, "lobes": asdict(lobes)["lobes"]}
            if max(lobes.lung_outside, lobes.infection_outside) > 0.05:
                warnings.append(
                    f"{lobes.lung_outside:.0%} of the lung and {lobes.infection_outside:.0%} of the infection lie "
                    "outside the lobe mask, and are missing from the lobes' figures."
                )
        return data | {"result": result | {"warnings": warnings}}


def _require_lung(scan: Image, mask: np.ndarray, chest: Chest) -> None:
    rows, columns = body_box(scan.voxels)
    if slice_areas(mask).max() < _MIN_LUNG_SHARE * (rows.stop - rows.start) * (columns.stop - columns.start):
        raise InputError(f"{scan.source}: no lung was found, or too little to measure. Is it an axial CT of the chest?")
    if chest.lung_mean_hu is not None and chest.lung_mean_hu < -1050:
        raise InputError(
            f"{scan.source}: the lungs average {chest.lung_mean_hu:.0f} HU, which is below air, so the values are "
            "not HU or were saved in another window. Export the scan in HU, or give --rescale SLOPE INTERCEPT."
        )


def missing_sides(chest: Chest) -> list[str]:
    return [
        f"No {name} lung was found. If it is there but airless, the ratio is too low: check the mask."
        for name, side in (("left", chest.left), ("right", chest.right))
        if side.infection_ratio is None
    ]


def _doubts(scan: Image, mask: np.ndarray, chest: Chest) -> list[str]:
    doubts = []
    if len(mask) == 1:
        doubts.append("This is a single slice: the ratios are by area and do not stand for the whole lung.")
    if ends := cut_ends(scan.voxels, mask):
        doubts.append(
            f"The scan cuts off the lungs at the {' and the '.join(ends)}: the figures cover only what it shows."
        )
    doubts += missing_sides(chest)
    if chest.lung_ml is not None and chest.lung_ml > 10_000:
        doubts.append("The lungs measure over 10 litres, so the spacing in the header is probably wrong.")
    return doubts
