"""The way of an image through a bundle's parts. Everything that segments goes through here."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from itertools import groupby
from typing import Any

import numpy as np
import torch
from monai.data import MetaTensor
from monai.inferers import Inferer
from torch import nn

from monai_lesionseg.choices import NETWORKS
from monai_lesionseg.engines import EnsembleInferer
from monai_lesionseg.engines.distributed import own_device
from monai_lesionseg.errors import InputError, user_errors
from monai_lesionseg.fingerprint import fingerprint
from monai_lesionseg.io.files import PathLike
from monai_lesionseg.io.weights import load_weights, sha256_of
from monai_lesionseg.measure.regions import Regions
from monai_lesionseg.transforms import CombineMembersd, LoadChestMaskd, LoadScand
from monai_lesionseg.transforms.tensors import Data
from monai_lesionseg.workflows.configs import Bundle, resolve
from monai_lesionseg.workflows.likeness import advising, likeness_beside, require_alike
from monai_lesionseg.workflows.result import Result

type Step = Callable[[Data], Data]


@dataclass(frozen=True, kw_only=True)
class Model:
    """The ``model`` of a bundle's config. All that it refers to there travels with the weights.

    Attributes:
        load_scan: the step of ``preprocessing`` that reads.
        postprocessing: from the logits to a mask on the scan's grid, with the value n for the nth region.
        to_result: from that mask to one in the coding ``labels``, and its ``figures``.
        input_shape: the channels, rows and columns of one input of the network.
        window: the values that a report shows as black and white, or None for the scan's own range.
        flips: the sets of axes along which training mirrored the images.
    """

    task: str
    subject: str
    modalities: Sequence[str]
    labels: Mapping[str, str]
    regions: Regions
    network: nn.Module
    weights: PathLike
    load_scan: LoadScand
    preprocessing: Step
    inferer: Inferer
    postprocessing: Step
    to_result: Step
    input_shape: Sequence[int]
    window: Sequence[float] | None
    flips: Sequence[Sequence[int]]


class Segmenter:
    """Loads a network once, and then segments and measures images. Threads can share one.

    Args:
        task: a shipped task. The default is the chest CT.
        network: a shipped network. The default is the better one for the task.
        bundle: the folder of a trained bundle, instead of a task and a network.
        device: ``"cpu"``, ``"cuda"``, or ``"auto"`` for a GPU if there is one.
        runtime: what runs the network on a CPU: ``"auto"``, ``"f32"`` or ``"torch"``.
        tile: use sliding windows at the image's own resolution.
        tta: average over mirror images.
        ensemble: average over both shipped networks.
        insist: segment a picture that is unlike those that the weights were trained on, with a warning.
        model: the parts of a config that is already open. This is how a config makes a segmenter.

    Example:
        ``Segmenter()("scan.nii.gz").infection_ratio``
    """

    def __init__(
        self,
        *,
        task: str | None = None,
        network: str | None = None,
        bundle: PathLike | None = None,
        device: str = "auto",
        runtime: str | None = None,
        tile: bool | None = None,
        tta: bool = False,
        ensemble: bool = False,
        insist: bool = False,
        model: Model | None = None,
    ) -> None:
        if model is None:
            parser = Bundle.choose(task, network, bundle).open(device=device, runtime=runtime, tile=tile)
            model, device = resolve(parser, "model"), resolve(parser, "device")
        if ensemble and bundle is not None:
            raise InputError(f"{bundle}: --ensemble joins the shipped networks, and this bundle is one network.")
        if tta and not model.flips:
            raise InputError("These weights were not trained on mirrored images. Leave out --tta.")
        self.model, self.device, self.tta = model, own_device(device), tta
        self.network = load_weights(model.network, model.weights, self.device).eval()
        self.inferer, self.postprocessing = model.inferer, model.postprocessing
        self.likeness, self.insist = likeness_beside(model.weights), insist
        self.made_by = {"weights_sha256": sha256_of(model.weights)}

        others = [
            Segmenter(task=model.task, network=name, device=device, runtime=runtime) for name in NETWORKS * ensemble
        ]
        if partners := [other for other in others if other.made_by != self.made_by]:
            self.made_by["partner_weights_sha256"] = " ".join(own.made_by["weights_sha256"] for own in partners)
        if partners or tta:
            members = [(own.inferer, own.network) for own in partners]
            self.inferer = EnsembleInferer(model.inferer, members, model.flips if tta else ())
            self.postprocessing = CombineMembersd(model.postprocessing, model.regions)

    def __call__(
        self,
        image: Any,
        *,
        affine: np.ndarray | None = None,
        rescale: tuple[float, float] | None = None,
        mask: PathLike | None = None,
        lung_mask: PathLike | None = None,
        lobes: PathLike | None = None,
    ) -> Result:
        """Segment and measure one image. Nothing is written.

        Args:
            image: a path, a nibabel or SimpleITK image, a ``MetaTensor``, or an array.
            affine: from a plain array's axes to RAS in mm. An array without one is a picture.
            rescale: the slope and intercept that turn the image's values into HU.
            mask: a chest mask to measure, instead of running the network.
            lung_mask: a mask that replaces the predicted lung.
            lobes: a lobe mask.

        Raises:
            InputError: if the image or a mask cannot be used. The message names the cause.
        """
        masks = {"given_mask": mask, "lung_mask": lung_mask, "lobes": lobes}
        with user_errors():
            case = self.prepare({"image": image, "affine": affine, "rescale": rescale, **masks})
            self.infer([case])
            return self.finish(case)

    # These are the three steps of a call. A cohort runs them side by side, each on other cases.

    def prepare(self, item: Data) -> Data:
        """Read an item's ``image``, and make the network's input of it."""
        if item.get("given_mask"):
            return LoadChestMaskd()(self.model.load_scan(item))
        with advising(item["image"], self.model.task):
            case = self.model.preprocessing(item | {"working_device": self.device, "insist": self.insist})
        return require_alike(case, self.likeness, self.model.labels)

    @torch.no_grad()
    def infer(self, cases: Sequence[Data]) -> None:
        """Give each case that has no mask yet its logits, as ``pred``. Cases of one size run as one batch."""
        for _, alike in groupby((case for case in cases if "pred" not in case), lambda case: case["image"].shape):
            batch = list(alike)
            images = [case["image"].as_tensor() for case in batch]
            inputs = torch.stack(images) if images[1:] else images[0][None]  # A scan is too large to copy.
            for case, logits in zip(batch, self.inferer(inputs.to(self.device), self.network), strict=True):
                case["pred"] = MetaTensor(logits, case["image"].affine)

    def finish(self, case: Data) -> Result:
        """Make a case's mask, and measure it."""
        if case.get("given_mask"):
            return Result(self.model.to_result(case), self.model.labels, self.model.window, {"weights_sha256": None})
        measured = self.model.to_result(self.postprocessing(case))
        return Result(measured, self.model.labels, self.model.window, self.made_by)

    def fingerprint(self) -> str:
        """A hash of all in this segmenter that a result depends on."""
        model = self.model
        steps = model.preprocessing, self.network, self.inferer, self.postprocessing, model.to_result
        return fingerprint(steps, model.labels, model.window, self.likeness, self.insist)
