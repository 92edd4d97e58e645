"""``evaluate``: the front to ``evaluate.json``, and that config's runs."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import asdict
from pathlib import Path

from torch import nn

from monai_lesionseg.datasets.layouts import images_by_key
from monai_lesionseg.errors import InputError, reading
from monai_lesionseg.io.files import PathLike, Paths, as_paths
from monai_lesionseg.io.image import stem_of
from monai_lesionseg.io.weights import sha256_of
from monai_lesionseg.networks.cost import cost_of
from monai_lesionseg.workflows.configs import Bundle, as_path, resolve
from monai_lesionseg.workflows.pipeline import Data, Stages
from monai_lesionseg.workflows.scoring import Evaluation, EvaluationFolder, score_cases


def evaluate(
    dataset: Paths,
    output: PathLike,
    *,
    split: str = "test",
    task: str | None = None,
    network: str | None = None,
    bundle: PathLike | None = None,
    device: str = "auto",
    runtime: str = "auto",
    tta: bool = False,
    ensemble: bool = False,
    masks: PathLike | None = None,
    mask_labels: Mapping[str, str] | None = None,
) -> Evaluation:
    """Score a split of a data set, or ``"all"`` of it, as ``lesionseg evaluate`` does.

    Args:
        masks: a folder of another tool's masks, named as the cases are, to score instead of the network.
        mask_labels: what their values mean, as in ``{"1": "lung", "2": "infection"}``.
    """
    if (masks is None and mask_labels) or (masks is not None and (tta or ensemble)):
        raise InputError("--mask-labels goes with --masks, and --tta and --ensemble go without it.")
    chosen = Bundle.choose(task, network, bundle, trained=masks is None)
    parser = chosen.open(
        "inference.json",
        "evaluate.json",
        dataset_dir=as_paths(dataset),
        split=split,
        output_dir=Path(output),
        device=device,
        runtime=runtime,
        tta=tta,
        partners=chosen.partners() if ensemble else None,
        masks=as_path(masks),
        mask_labels=mask_labels and tuple(mask_labels.items()),  # A tuple's text is never read as an expression.
    )
    return resolve(parser, "results" if masks is None else "results_of_masks")


def score_split(
    items: Sequence[Data],
    output_dir: PathLike | None,
    stages: Stages,
    *,
    network: nn.Module,
    weights: PathLike,
    shape: Sequence[int],
    window: Sequence[float] | None,
    about: Mapping[str, object],
) -> Evaluation:
    """The run of ``evaluate.json``. ``shape`` is that of one input of the network."""
    if not items or output_dir is None:
        raise InputError("Give a data set and an output folder: --dataset_dir DIR --output_dir DIR.")
    folder = EvaluationFolder(Path(str(output_dir)))
    evaluation = score_cases(items, stages, window)
    cost = asdict(cost_of(network, shape))
    folder.write(evaluation, {**about, "weights_sha256": sha256_of(weights), "cost": cost})
    return evaluation


def score_masks(
    items: Sequence[Data],
    output_dir: Path,
    scoring: Callable[[Data], Data],
    *,
    masks: Path,
    labels: Sequence[tuple[str, str]] | None,
    own_labels: Mapping[str, str],
    window: Sequence[float] | None,
    about: Mapping[str, object],
) -> Evaluation:
    """Score the masks ``CASE.EXT`` in a folder, or ``CASE/mask.EXT`` as ``predict`` writes them."""
    folder = EvaluationFolder(Path(output_dir))
    with reading(masks, "a folder of masks"):
        found = images_by_key(Path(masks))
    given = []
    for item in items:
        path = found.get(item["case"]) or found.get(stem_of(Path(item["image"])))
        is_own = path is not None and (path / "report.json").is_file()
        if path is None or (path.is_dir() and (path := images_by_key(path).get("mask")) is None):
            raise InputError(f"{masks}: it has no mask named {item['case']}. Leaving a case out would change the mean.")
        if not labels and not is_own and len(own_labels) > 1:
            raise InputError(f"{path}: say what its values mean, as in --mask-labels 1=lung,2=infection.")
        given.append(item | {"other_mask": {"path": str(path), "labels": dict(labels or own_labels)}})
    evaluation = score_cases(given, Stages(scoring), window)
    folder.write(evaluation, about)
    return evaluation
