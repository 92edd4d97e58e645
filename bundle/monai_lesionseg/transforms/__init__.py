"""The MONAI transforms that the configs are made of."""

from monai_lesionseg.transforms.augment import (
    RandColourBatch,
    RandContextBatch,
    RandContrastBatch,
    RandLesionFreeBatch,
    RandWarpBatch,
)
from monai_lesionseg.transforms.chest import (
    AdaptToAerationd,
    DropStrayLungd,
    LoadChestMaskd,
    MeasureChestd,
    SmoothInfectiond,
    SplitSidesd,
)
from monai_lesionseg.transforms.ensemble import CombineMembersd
from monai_lesionseg.transforms.load import CheckWeightsd, LoadGivenMasksd, LoadOtherMaskd, LoadScand, LoadTruthd
from monai_lesionseg.transforms.painting import (
    RandBreathBatch,
    RandEffusionBatch,
    RandEmphysemaBatch,
    RandFieldOfViewBatch,
    RandGasBatch,
    RandNoiseBatch,
    RandOpacityBatch,
    RandPastedLesionBatch,
    RandPneumothoraxBatch,
)
from monai_lesionseg.transforms.pictures import DropWeakPartsd, LoadPictured, MeasureRadiographd
from monai_lesionseg.transforms.results import FinishResultd, MeasureLabelsd, Scored
from monai_lesionseg.transforms.working_grid import FromWorkingGridd, ToTrainingSlicesd, ToWorkingGridd

__all__ = [
    "AdaptToAerationd",
    "CheckWeightsd",
    "CombineMembersd",
    "DropStrayLungd",
    "DropWeakPartsd",
    "FinishResultd",
    "FromWorkingGridd",
    "LoadChestMaskd",
    "LoadGivenMasksd",
    "LoadOtherMaskd",
    "LoadPictured",
    "LoadScand",
    "LoadTruthd",
    "MeasureChestd",
    "MeasureLabelsd",
    "MeasureRadiographd",
    "RandColourBatch",
    "RandContextBatch",
    "RandContrastBatch",
    "RandBreathBatch",
    "RandEffusionBatch",
    "RandEmphysemaBatch",
    "RandFieldOfViewBatch",
    "RandGasBatch",
    "RandNoiseBatch",
    "RandOpacityBatch",
    "RandPastedLesionBatch",
    "RandPneumothoraxBatch",
    "RandLesionFreeBatch",
    "RandWarpBatch",
    "Scored",
    "SmoothInfectiond",
    "SplitSidesd",
    "ToTrainingSlicesd",
    "ToWorkingGridd",
]
