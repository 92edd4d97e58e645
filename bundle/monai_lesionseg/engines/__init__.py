"""What MONAI's trainer and evaluator are given: batches, loss, optimiser, inferers and handlers."""

from monai_lesionseg.engines.batches import SliceBatches, as_batch
from monai_lesionseg.engines.distributed import device_has_bf16
from monai_lesionseg.engines.handlers import LearningRateSchedule, Progress, ScoreCases
from monai_lesionseg.engines.inferer import EnsembleInferer, SliceWindowInferer, TrainingInferer
from monai_lesionseg.engines.losses import PartialDiceBCELoss
from monai_lesionseg.engines.optimizers import ConvMuon
