"""The last step of ``postprocessing``, which only acts in MONAI Label."""

from collections.abc import Callable, Mapping
from pathlib import Path

from monai.config import KeysCollection
from monai.transforms import MapTransform
from monai.utils import ensure_tuple
from torch import nn

from monai_lesionseg.io.weights import read_fitting_weights, sha256_of
from monai_lesionseg.transforms.tensors import Data
from monai_lesionseg.workflows.likeness import likeness_beside, require_alike
from monai_lesionseg.workflows.result import Result


class ReplyToMonaiLabeld(MapTransform):
    """Measure the mask, and put it and its figures where MONAI Label's writer expects them.

    MONAI Label runs a config's transforms and no :class:`Segmenter`. It loads the weights itself, from the request's
    ``model_filename``, and would answer with random ones where they do not fit. So they are checked here,
    and so is a picture's likeness to their training data.
    """

    def __init__(
        self,
        to_result: Callable[[Data], Data],
        labels: Mapping[str, str],
        network: nn.Module,
        weights: str,
        keys: KeysCollection = "pred",
    ) -> None:
        super().__init__(keys)
        self._to_result, self._labels, self._network, self._weights = to_result, labels, network, Path(weights)

    def __call__(self, data: Data) -> Data:
        if "model_filename" not in data:
            return data
        weights = self._weights.with_name(ensure_tuple(data["model_filename"])[0])
        read_fitting_weights(self._network, weights)
        data = require_alike(data, likeness_beside(weights), self._labels)
        measured = self._to_result(data | {"axes_reversed": False})
        result, grid = Result(measured, self._labels, None, {"weights_sha256": sha256_of(weights)}), data["scan"].grid
        if grid.unit is None or grid.is_sheared:
            # It would answer a JPEG with a JPEG, and write a wrong affine for a tilted scan into anything but NRRD.
            data = data | {"result_extension": ".png" if grid.unit is None else ".nrrd"}
        masks = dict.fromkeys((*self.keys, "mask"), result.mask)  # It takes "mask" from the metadata's first output.
        return data | masks | {"pred_meta_dict": {"affine": grid.affine_mm}, "result": result.report}
