"""Transforms that turn a mask into results, whatever the task."""

from collections.abc import Mapping, Sequence
from dataclasses import asdict
from typing import Any

import numpy as np
from monai.transforms import Transform

from monai_lesionseg import __version__
from monai_lesionseg.measure.metrics import Agreement, compare
from monai_lesionseg.measure.scores import CaseScore
from monai_lesionseg.measure.spread import Spread
from monai_lesionseg.transforms.load import Data

SCHEMA_VERSION = 1


class MeasureLabelsd(Transform):
    """Put the size of each label of ``mask`` into ``result``: its volume, or its area in a picture."""

    def __init__(self, labels: Mapping[str, str]) -> None:
        self.labels = labels

    def __call__(self, data: Data) -> Data:
        scan, mask, sizes = data["scan"], data["mask"], {}
        for value, name in self.labels.items():
            count = sum(int(np.count_nonzero(plane == int(value))) for plane in mask)
            if scan.grid.unit is None:
                area = scan.pixel_mm2 and count * scan.pixel_mm2
                sizes[name] = {"area_pixels": count, "area_fraction": count / mask.size, "area_mm2": area}
            else:
                sizes[name] = {"voxels": count, "ml": scan.grid.voxel_ml and count * scan.grid.voxel_ml}
        return data | {"result": {"labels": sizes, "warnings": list(scan.warnings)}}


class FinishResultd(Transform):
    """Say in ``result`` what made it, and give ``mask`` on the file's own axes as ``pred``, as MONAI Label expects."""

    def __init__(self, partners: Sequence[Mapping[str, Any]] = ()) -> None:
        self.partners = {"partner_weights_sha256": " ".join(p["sha256"] for p in partners)} if partners else {}

    def __call__(self, data: Data) -> Data:
        grid = data["scan"].grid
        pred = grid.from_axial(data["mask"])
        made_by = {"weights_sha256": data.get("weights_sha256"), **self.partners, "version": __version__}
        if grid.is_sheared:  # MONAI Label would write a wrong affine into any other format.
            data = data | {"result_extension": ".nrrd"}
        if grid.unit is None:  # It would answer a JPEG with a JPEG.
            data = data | {"result_extension": ".png"}
        return data | {
            "result": {"schema_version": SCHEMA_VERSION} | _with_spread(data["result"], data.get("spread")) | made_by,
            "pred": pred[..., 0] if grid.unit is None else pred,
            "image_meta_dict": {"original_affine": grid.affine_mm},
        }


def _with_spread(result: dict[str, Any], spread: Spread | None) -> dict[str, Any]:
    if spread is None:
        return result
    doubt = f"Review this case: the ensemble's members give {spread.lowest_ratio:.1%} to {spread.highest_ratio:.1%}."
    return result | {
        "spread": asdict(spread) | {"points": spread.points, "review": spread.review},
        "warnings": [*result["warnings"], *[doubt] * spread.review],
    }


class Scored(Transform):
    """Compare the ``predicted`` regions against ``truth``, and put the result into ``score``.

    Unless the item has them already, they come from ``mask``, with the value n for the nth region.
    """

    def __init__(self, regions: Sequence[str], *, nested: bool) -> None:
        self.regions, self.nested = list(regions), nested

    def __call__(self, data: Data) -> Data:
        truth, grid = data["truth"], data["scan"].grid
        predicted = data.get("predicted") or {
            name: data["mask"] >= value if self.nested else data["mask"] == value
            for value, name in enumerate(self.regions, start=1)
        }
        regions = {
            name: compare(truth[name], part, grid.axial_affine)
            if name in truth
            else Agreement(None, int(np.count_nonzero(part)), 0, part.size)
            for name, part in predicted.items()
        }
        unit, nested = "pixels" if grid.unit is None else "mm", self.nested and list(regions) == self.regions
        return data | {"predicted": predicted, "score": CaseScore(regions, unit, nested, data.get("spread"))}
