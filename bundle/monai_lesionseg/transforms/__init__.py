"""The MONAI transforms that the configs are made of. :mod:`.tensors` says what they pass to each other."""

from monai_lesionseg.transforms.acquisition import (
    RandBlendBatch,
    RandBorderBatch,
    RandExportBatch,
    RandPatchworkBatch,
    RandProcessingBatch,
)
from monai_lesionseg.transforms.augment import (
    RandColourBatch,
    RandContextBatch,
    RandContrastBatch,
    RandLesionFreeBatch,
    RandWarpBatch,
)
from monai_lesionseg.transforms.chest import LoadChestMaskd, MeasureChestd, RefuseNoised, SplitSidesd
from monai_lesionseg.transforms.ensemble import CombineMembersd
from monai_lesionseg.transforms.load import LoadScand, LoadTruthd
from monai_lesionseg.transforms.logits import DropDistantPartsd, DropSmallPartsd, DropWeakPartsd, SmoothAcrossSlicesd
from monai_lesionseg.transforms.own import LoadOwnScand, ToOwnGridd
from monai_lesionseg.transforms.painting import (
    RandBreathBatch,
    RandEffusionBatch,
    RandEmphysemaBatch,
    RandEvenTissueBatch,
    RandFewVesselsBatch,
    RandFieldOfViewBatch,
    RandGasBatch,
    RandNoiseBatch,
    RandOpacityBatch,
    RandPastedLesionBatch,
    RandPneumothoraxBatch,
)
from monai_lesionseg.transforms.pictures import LoadPictured, MeasureRadiographd
from monai_lesionseg.transforms.sizes import MeasureLabelsd
from monai_lesionseg.transforms.working_grid import FromWorkingGridd, LabelToImageGridd, ToWorkingGridd
