"""The figures of a task that has no lungs: the size of each label."""

from dataclasses import dataclass

import numpy as np
from monai.config import KeysCollection
from monai.transforms import MapTransform

from monai_lesionseg.measure.regions import Regions
from monai_lesionseg.transforms.tensors import Data, mask_of


@dataclass(frozen=True)
class Area:
    area_pixels: int
    area_fraction: float
    area_mm2: float | None


@dataclass(frozen=True)
class Volume:
    voxels: int
    ml: float | None


@dataclass(frozen=True)
class Sizes:
    labels: dict[str, Area | Volume]


class MeasureLabelsd(MapTransform):
    """Put the volume of each region, or its area in a picture, into ``figures``. It includes the regions within it."""

    def __init__(self, regions: Regions, keys: KeysCollection = "pred") -> None:
        super().__init__(keys)
        self.regions = regions

    def __call__(self, data: Data) -> Data:
        scan, mask, sizes = data["scan"], mask_of(data[self.keys[0]]), Sizes({})
        for name in self.regions.names:
            count = sum(int(np.count_nonzero(self.regions.select(plane, name))) for plane in mask)
            if scan.grid.unit is None:
                sizes.labels[name] = Area(count, count / mask.size, scan.pixel_mm2 and count * scan.pixel_mm2)
            else:
                sizes.labels[name] = Volume(count, scan.grid.voxel_ml and count * scan.grid.voxel_ml)
        return data | {"figures": sizes}
