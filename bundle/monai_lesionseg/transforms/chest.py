"""Transforms particular to lungs: their sides and their figures."""

from dataclasses import replace

import numpy as np
from monai.config import KeysCollection
from monai.transforms import MapTransform

from monai_lesionseg.errors import InputError
from monai_lesionseg.io.image import Image
from monai_lesionseg.io.readers import read_mask
from monai_lesionseg.io.region_names import CHEST_NAMES
from monai_lesionseg.io.weights import sha256_of
from monai_lesionseg.measure.body import body_box
from monai_lesionseg.measure.chest import Chest, measure_chest
from monai_lesionseg.measure.coverage import cut_ends, slice_areas
from monai_lesionseg.measure.header import check_header
from monai_lesionseg.measure.noise import noise_hu
from monai_lesionseg.measure.sides import INFECTION, LEFT, RIGHT, code_sides, dividing_columns, share_on_right
from monai_lesionseg.transforms.lobes import LOBE_WEIGHTS, find_lobes, lobe_network, outside_lobes
from monai_lesionseg.transforms.tensors import Data, mask_of, on_scan_grid

_EITHER_LUNG = 4  # For a segment whose name gives no side.
_MIN_LUNG_SHARE = 0.025  # Of the body's box, in the slice with the most lung.
_GAS_HU = -975  # Even an emphysematous lung has slices whose median is above this.


class SplitSidesd(MapTransform):
    """Recode a mask of lung and infection as 1 left lung, 2 right lung and 3 infection.

    The item also gets the ``boundary`` between the sides. One that has it already is left as it is.
    """

    def __init__(self, keys: KeysCollection = "pred") -> None:
        super().__init__(keys)

    def __call__(self, data: Data) -> Data:
        if "boundary" in data:
            return data
        (key,), scan = self.keys, data["scan"]
        mask = mask_of(data[key])
        boundary = dividing_columns(scan.voxels, mask)
        return data | {key: on_scan_grid(code_sides(mask, boundary)[None], scan), "boundary": boundary}


class LoadChestMaskd(MapTransform):
    """Read an item's ``given_mask``, such as one that a person corrected, in place of a predicted one with sides."""

    def __init__(self, keys: KeysCollection = "pred") -> None:
        super().__init__(keys)

    def __call__(self, data: Data) -> Data:
        path, scan = data["given_mask"], data["scan"]
        mask = read_mask(path, scan, allowed=CHEST_NAMES, names=CHEST_NAMES | {_EITHER_LUNG: "lung"})
        boundary = dividing_columns(scan.voxels, mask)
        if (has_no_side := mask == _EITHER_LUNG).any():
            mask[has_no_side] = code_sides(has_no_side.astype(np.uint8), boundary)[has_no_side]
        left, right = (share_on_right(mask == label, boundary) for label in (LEFT, RIGHT))
        coding = "A mask must have 1 for the left lung, 2 for the right lung and 3 for infection."
        if sum([left is not None, right is not None, mask.max() == INFECTION]) == 1:
            raise InputError(f"{path}: it has a single label, which could be lung or infection. {coding}")
        if (left is not None and left > 0.25) or (right is not None and right < 0.75):
            raise InputError(f"{path}: its labels 1 and 2 do not lie on the patient's left and right. {coding}")
        return data | {self.keys[0]: on_scan_grid(mask[None], scan), "boundary": boundary}


class RefuseNoised(MapTransform):
    """Refuse a scan whose noise, as :func:`noise_hu` measures it, is beyond what the weights were shown to bear."""

    def __init__(self, limit_hu: float, keys: KeysCollection = "scan") -> None:
        super().__init__(keys)
        self.limit_hu = limit_hu

    def __call__(self, data: Data) -> Data:
        scan = data[self.keys[0]]
        if not data.get("given_mask") and (noise := noise_hu(scan.voxels)) > self.limit_hu:
            raise InputError(
                f"{scan.source}: it is too noisy to measure: its soft tissue varies by {noise:.0f} HU, and the limit "
                f"is {self.limit_hu:g}. Use a reconstruction with a smoother kernel or thicker slices."
            )
        return data


class MeasureChestd(MapTransform):
    """Give the item the ``figures``, ``warnings`` and lobe map of a chest mask, or refuse a scan that shows no lung.

    The lobes are those of the mask at the item's ``lobes``, and are estimated if it has none.
    """

    def __init__(self, keys: KeysCollection = "pred") -> None:
        super().__init__(keys)
        self.lobe_weights_sha256 = sha256_of(LOBE_WEIGHTS)  # Stored results depend on it, as on any other setting.
        lobe_network()  # It is loaded before any threads need it.

    def __call__(self, data: Data) -> Data:
        scan, mask, boundary = check_header(data["scan"]), mask_of(data[self.keys[0]]), data["boundary"]
        _require_lung(scan, mask)
        lobes = find_lobes(scan, mask, boundary, data.get("lobes"))
        chest = measure_chest(
            scan.voxels,
            mask,
            boundary,
            scan.grid.voxel_ml,
            true_hu=scan.grid.unit is not None,
            densities=not scan.has_approximate_hu,
            lobe_map=lobes.map,
        )
        warnings, maps = _doubts(scan, mask, chest), data.get("maps", {})
        if lobes.map is not None:
            maps = maps | {"lobes": lobes.map}
            warnings += outside_lobes(mask, lobes.map) if lobes.source == "given" else []
        figures = replace(chest, lobes_source=lobes.source, no_lobes_reason=lobes.reason)
        return data | {"scan": scan, "figures": figures, "warnings": warnings, "maps": maps}


def _require_lung(scan: Image, mask: np.ndarray) -> None:
    by_area = np.argsort(-slice_areas(mask))
    if (largest := scan.voxels[by_area[0]][mask[by_area[0]] > 0]).size and largest.mean() < -1050:
        raise InputError(
            f"{scan.source}: the lungs average {largest.mean():.0f} HU, which is below air, so the values are "
            "not HU or were saved in another window. Export the scan in HU, or give --rescale SLOPE INTERCEPT."
        )
    rows, columns = body_box(scan.voxels)
    least = _MIN_LUNG_SHARE * (rows.stop - rows.start) * (columns.stop - columns.start)
    if not any(_is_aerated_lung(scan.voxels[z][mask[z] > 0], least) for z in by_area):
        raise InputError(f"{scan.source}: no lung was found, or too little to measure. Is it an axial CT of the chest?")


def _is_aerated_lung(hu: np.ndarray, least: float) -> bool:
    """Whether a slice's mask holds enough air and is not air alone, as that of a sinus, a bowel or a phantom is."""
    aerated = hu[hu < -200]
    return len(aerated) >= least and bool(np.median(aerated) > _GAS_HU)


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
