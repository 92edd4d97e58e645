"""What MONAI's trainer and evaluator are given: batches, loss, optimiser, inferer and handlers."""

from monai_lesionseg.engines.batches import SliceBatches, as_batch
from monai_lesionseg.engines.handlers import LearningRateSchedule, Progress, ScoreSummary
from monai_lesionseg.engines.inferer import SliceWindowInferer
from monai_lesionseg.engines.losses import PartialDiceBCELoss
from monai_lesionseg.engines.optimizers import ConvMuon

__all__ = [
    "ConvMuon",
    "LearningRateSchedule",
    "PartialDiceBCELoss",
    "Progress",
    "ScoreSummary",
    "SliceBatches",
    "SliceWindowInferer",
    "as_batch",
]
