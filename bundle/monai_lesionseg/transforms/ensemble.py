"""From the logits of an ensemble's members to one mask."""

from collections.abc import Callable

import numpy as np
from monai.config import KeysCollection
from monai.transforms import MapTransform

from monai_lesionseg.measure.regions import Regions
from monai_lesionseg.measure.spread import Spread, ratio_of
from monai_lesionseg.transforms.tensors import Data, mask_of


class CombineMembersd(MapTransform):
    """Apply ``postprocessing`` to the mean logits of the members, whose channels follow each other.

    The item also gets the ``spread`` of the members' own ratios, and a ``disagreement`` map: for each voxel, the
    percentage of members whose own mask differs there.
    """

    def __init__(self, postprocessing: Callable[[Data], Data], regions: Regions, keys: KeysCollection = "pred") -> None:
        super().__init__(keys)
        self.postprocessing, self.regions = postprocessing, regions

    def __call__(self, data: Data) -> Data:
        (key,), count = self.keys, len(self.regions.names)
        members = data[key].split(count)
        combined = self.postprocessing(data | {key: data[key].unflatten(0, (-1, count)).mean(dim=0)})
        joint = mask_of(combined[key])
        votes, ratios = np.zeros_like(joint), []
        for logits in members:
            mask = mask_of(self.postprocessing(data | {key: logits})[key])
            votes += mask != joint
            ratios.append(ratio_of(mask, count, nested=self.regions.is_nested))
        for plane in votes:
            plane[:] = np.rint(plane * np.float32(100 / len(members)))
        return combined | {"maps": {"disagreement": votes}, "spread": Spread(len(members), min(ratios), max(ratios))}
