"""What MONAI's trainer and evaluator are given: batches, loss, optimiser, inferer and handlers."""

from monai_lesionseg.engines.batches import SliceBatches, as_batch
from monai_lesionseg.engines.handlers import LearningRateSchedule, Progress, ScoreSummary
from monai_lesionseg.engines.inferer import EnsembleInferer, SliceWindowInferer, TrainingInferer
from monai_lesionseg.engines.losses import PartialDiceBCELoss
from monai_lesionseg.engines.optimizers import ConvMuon
from monai_lesionseg.engines.runtime import has_bf16

__all__ = [
    "ConvMuon",
    "EnsembleInferer",
    "LearningRateSchedule",
    "PartialDiceBCELoss",
    "Progress",
    "ScoreSummary",
    "SliceBatches",
    "SliceWindowInferer",
    "TrainingInferer",
    "as_batch",
    "has_bf16",
]
