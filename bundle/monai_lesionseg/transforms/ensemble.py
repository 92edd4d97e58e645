"""From the logits of an ensemble's members to one mask."""

from collections.abc import Callable

import numpy as np
from monai.transforms import Transform

from monai_lesionseg.measure.spread import Spread, ratio_of
from monai_lesionseg.transforms.load import Data


class CombineMembersd(Transform):
    """Apply ``to_mask`` to the mean of ``pred``, ``(members, regions, slices, rows, columns)``.

    Several members also give the ``spread`` of their own ratios, and a ``disagreement`` map: for each voxel, the
    percentage of them whose own mask differs there.
    """

    def __init__(self, to_mask: Callable[[Data], Data], *, nested: bool) -> None:
        self.to_mask, self.nested = to_mask, nested

    def __call__(self, data: Data) -> Data:
        members = data["pred"].reshape(-1, *data["pred"].shape[-4:])
        if len(members) == 1:
            return self.to_mask(data)
        combined = self.to_mask(data | {"pred": members.mean(dim=0)})
        votes, ratios = np.zeros_like(combined["mask"]), []
        for logits in members:
            mask = self.to_mask(data | {"pred": logits})["mask"]
            votes += mask != combined["mask"]
            ratios.append(ratio_of(mask, len(logits), nested=self.nested))
        for plane in votes:
            plane[:] = np.rint(plane * np.float32(100 / len(members)))
        return combined | {"disagreement": votes, "spread": Spread(len(members), min(ratios), max(ratios))}
