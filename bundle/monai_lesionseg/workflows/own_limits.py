"""Widen a task's checks in a trained bundle, so that it takes images like those that it was trained on."""

from collections.abc import Iterator, Mapping
from statistics import fmean
from typing import Any

from monai_lesionseg.measure.noise import noise_hu
from monai_lesionseg.measure.sides import projected_dividing_columns
from monai_lesionseg.transforms import MeasureRadiographd, RefuseNoised
from monai_lesionseg.transforms.pictures import has_dark_lungs
from monai_lesionseg.transforms.tensors import Data
from monai_lesionseg.workflows.bundles import steps_of
from monai_lesionseg.workflows.configs import Config
from monai_lesionseg.workflows.segmenter import Model

_NOISE_MARGIN, _LUNG_MARGIN = 1.1, 0.5
_USUALLY_DARK = 0.9  # A few odd pictures in a large data set do not switch off the check for inverted ones.


class OwnLimits:
    """A transform that passes training cases on, and notes what in them the model's checks look at."""

    def __init__(self, model: Model) -> None:
        self.checks = {type(step): step for step in steps_of(model.to_result)}
        self.noises: list[float] = []
        self.lung_shares: list[float] = []
        self.are_dark: list[bool] = []

    def __call__(self, case: Data) -> Data:
        voxels = case["scan"].voxels
        if RefuseNoised in self.checks:
            self.noises.append(noise_hu(voxels))
        if MeasureRadiographd in self.checks and (lung := case["label"].as_tensor()[0].numpy() > 0).any():
            self.lung_shares.append(float(lung.mean()))
            self.are_dark.append(has_dark_lungs(voxels, lung, projected_dividing_columns(lung)))
        return case

    def widen(self, configs: Mapping[str, Config]) -> None:
        """Write into a bundle's configs each limit that the cases have come near."""
        changes: dict[str, Config] = {RefuseNoised.__name__: {}, MeasureRadiographd.__name__: {}}
        ct, radiograph = changes.values()
        if self.noises and (noise := round(_NOISE_MARGIN * max(self.noises))) > self.checks[RefuseNoised].limit_hu:
            ct["limit_hu"] = noise
        if self.lung_shares:
            if (share := _LUNG_MARGIN * min(self.lung_shares)) < self.checks[MeasureRadiographd].min_lung_share:
                radiograph["min_lung_share"] = round(share, 4)
            if fmean(self.are_dark) < _USUALLY_DARK:
                radiograph["dark_lungs"] = False
        for component in _components(configs):
            component |= changes.get(str(component["_target_"]).rpartition(".")[2], {})


def _components(config: Any) -> Iterator[Config]:
    if isinstance(config, dict) and "_target_" in config:
        yield config
    for part in config.values() if isinstance(config, dict) else config if isinstance(config, list) else ():
        yield from _components(part)
