"""The MONAI transforms that the configs are made of."""

from monai_lesionseg.transforms.augment import RandContrastBatch, RandGasBatch, RandOpacityBatch, RandWarpBatch
from monai_lesionseg.transforms.chest import (
    DropStrayLungd,
    LoadChestMaskd,
    MeasureChestd,
    SmoothInfectiond,
    SplitSidesd,
)
from monai_lesionseg.transforms.load import CheckWeightsd, LoadGivenMasksd, LoadScand, LoadTruthd
from monai_lesionseg.transforms.results import FinishResultd, MeasureLabelsd, Scored
from monai_lesionseg.transforms.working_grid import FromWorkingGridd, ToTrainingSlicesd, ToWorkingGridd

__all__ = [
    "CheckWeightsd",
    "DropStrayLungd",
    "FinishResultd",
    "FromWorkingGridd",
    "LoadChestMaskd",
    "LoadGivenMasksd",
    "LoadScand",
    "LoadTruthd",
    "MeasureChestd",
    "MeasureLabelsd",
    "RandContrastBatch",
    "RandGasBatch",
    "RandOpacityBatch",
    "RandWarpBatch",
    "Scored",
    "SmoothInfectiond",
    "SplitSidesd",
    "ToTrainingSlicesd",
    "ToWorkingGridd",
]
