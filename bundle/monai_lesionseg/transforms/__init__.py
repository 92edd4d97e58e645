"""The MONAI transforms that the configs are made of."""

from monai_lesionseg.transforms.augment import (
    RandColourBatch,
    RandContrastBatch,
    RandGasBatch,
    RandLesionFreeBatch,
    RandOpacityBatch,
    RandWarpBatch,
)
from monai_lesionseg.transforms.chest import (
    DropStrayLungd,
    LoadChestMaskd,
    MeasureChestd,
    SmoothInfectiond,
    SplitSidesd,
)
from monai_lesionseg.transforms.load import CheckWeightsd, LoadGivenMasksd, LoadScand, LoadTruthd
from monai_lesionseg.transforms.pictures import DropWeakPartsd, LoadPictured, MeasureRadiographd
from monai_lesionseg.transforms.results import FinishResultd, MeasureLabelsd, Scored
from monai_lesionseg.transforms.working_grid import FromWorkingGridd, ToTrainingSlicesd, ToWorkingGridd

__all__ = [
    "CheckWeightsd",
    "DropStrayLungd",
    "DropWeakPartsd",
    "FinishResultd",
    "FromWorkingGridd",
    "LoadChestMaskd",
    "LoadGivenMasksd",
    "LoadPictured",
    "LoadScand",
    "LoadTruthd",
    "MeasureChestd",
    "MeasureLabelsd",
    "MeasureRadiographd",
    "RandColourBatch",
    "RandContrastBatch",
    "RandGasBatch",
    "RandLesionFreeBatch",
    "RandOpacityBatch",
    "RandWarpBatch",
    "Scored",
    "SmoothInfectiond",
    "SplitSidesd",
    "ToTrainingSlicesd",
    "ToWorkingGridd",
]
