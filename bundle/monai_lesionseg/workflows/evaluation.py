"""``evaluate``: score a segmenter, or another tool's masks, on labelled cases."""

from collections.abc import Iterator, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import asdict
from functools import partial
from pathlib import Path
from typing import Any

from monai.data import Dataset
from monai.engines import SupervisedEvaluator
from monai.transforms import Compose, SqueezeDimd
from tqdm import tqdm

from monai_lesionseg.datasets import load_split
from monai_lesionseg.datasets.layouts import images_by_key
from monai_lesionseg.engines import ScoreCases, as_batch
from monai_lesionseg.engines.inferer import unchanging_networks
from monai_lesionseg.errors import InputError, reading
from monai_lesionseg.io.files import PathLike, Paths, as_paths
from monai_lesionseg.io.image import format_of, stem_of
from monai_lesionseg.io.readers import named_labels
from monai_lesionseg.networks.cost import cost_of
from monai_lesionseg.reports.gallery import Gallery
from monai_lesionseg.transforms import LoadTruthd
from monai_lesionseg.transforms.tensors import Data
from monai_lesionseg.workflows.configs import Bundle, resolve
from monai_lesionseg.workflows.pipeline import Failure, attempt
from monai_lesionseg.workflows.scored import Evaluation, EvaluationFolder
from monai_lesionseg.workflows.segmenter import Model, Segmenter, Step


def evaluate(
    dataset: Paths,
    output: PathLike,
    *,
    split: str = "test",
    masks: PathLike | None = None,
    mask_labels: Mapping[str, str] | None = None,
    **options: Any,
) -> Evaluation:
    """Score a split of a data set, or ``"all"`` of it, as ``lesionseg evaluate`` does.

    Args:
        masks: a folder of another tool's masks, named as the cases are, to score instead of the network.
        mask_labels: what their values mean, as in ``{"1": "lung", "2": "infection"}``.
        options: those of :class:`Segmenter`.
    """
    if mask_labels if masks is None else options.get("tta") or options.get("ensemble"):
        raise InputError("--mask-labels goes with --masks, and --tta and --ensemble go without it.")
    if masks is None:
        return score_split(Segmenter(**options), dataset, output, split)
    chosen = Bundle.choose(*map(options.get, ("task", "network", "bundle")), trained=False)
    folder, model = EvaluationFolder(Path(output)), resolve(chosen.open(), "model")
    evaluation = _score_masks(model, load_split(dataset, split), Path(masks), mask_labels)
    folder.write(evaluation, {"split": split})
    return evaluation


def score_split(segmenter: Segmenter, dataset: Paths | None, output: PathLike | None, split: str) -> Evaluation:
    """Score a segmenter on a split, and write the tables and figures."""
    if dataset is None or output is None:
        raise InputError("Give a data set and an output folder: --dataset_dir DIR --output_dir DIR.")
    folder = EvaluationFolder(*as_paths(output))
    evaluation = score_cases(segmenter, load_split(dataset, split))
    about = {"split": split, "tta": segmenter.tta, "networks": len(segmenter.made_by), **segmenter.made_by}
    folder.write(evaluation, about | {"cost": asdict(cost_of(segmenter.network, segmenter.model.input_shape))})
    return evaluation


def score_cases(segmenter: Segmenter, items: Sequence[Data], *further_steps: Step) -> Evaluation:
    """Score labelled items. Any ``further_steps`` follow the segmenter's preprocessing."""
    model, failures = segmenter.model, dict[int, str]()
    steps = Compose([model.preprocessing, *further_steps, LoadTruthd(model.regions, model.labels)])
    gallery = Gallery(model.window)
    scorer = ScoreCases(model.regions, gallery.add)
    evaluator = SupervisedEvaluator(
        segmenter.device,
        (as_batch([case]) for case in _readable(Dataset(items, steps), failures)),
        segmenter.network,
        inferer=segmenter.inferer,
        postprocessing=Compose([SqueezeDimd(["image", "pred"], update_meta=False), segmenter.postprocessing]),
        val_handlers=[scorer],
        decollate=False,
    )
    with unchanging_networks():
        evaluator.run()
    return Evaluation.of(items, failures, scorer.scores, gallery)


def _readable(dataset: Dataset, failures: dict[int, str]) -> Iterator[Data]:
    """The cases of a data set, each read while the one before is scored. One that fails goes into ``failures``."""
    with ThreadPoolExecutor(1) as reader:
        steps = [partial(dataset.__getitem__, index) for index in range(len(dataset))]
        cases = reader.map(attempt, steps, dataset.data, buffersize=1)
        for index, case in enumerate(tqdm(cases, total=len(dataset), unit="case", disable=None)):
            if isinstance(case, Failure):
                failures[index] = case.message
            else:
                yield case


def _score_masks(model: Model, items: Sequence[Data], masks: Path, labels: Mapping[str, str] | None) -> Evaluation:
    """Score the masks in a folder: ``CASE.EXT``, ``CASE/mask.EXT``, or ``CASE/`` with a file for each region."""
    with reading(masks, "a folder of masks"):
        found = images_by_key(masks)
    files = {}
    for item in items:
        path = found.get(item["case"]) or found.get(stem_of(Path(item["image"])))
        if path is None:
            raise InputError(f"{masks}: it has no mask named {item['case']}. Leaving a case out would change the mean.")
        is_own = (path / "report.json").is_file()
        path = min((own for own in path.glob("mask.*") if format_of(own)), default=path)
        own_labels = labels or (model.labels if is_own or len(model.labels) == 1 else named_labels(path))
        if not own_labels:
            raise InputError(f"{path}: say what its values mean, as in --mask-labels 1=lung,2=infection.")
        files[item["case"]] = {"path": str(path), "labels": own_labels}

    load_truth, gallery, failures = LoadTruthd(model.regions, model.labels), Gallery(model.window), dict[int, str]()
    scorer = ScoreCases(model.regions, gallery.add)
    steps: list[Step] = [
        model.load_scan,
        load_truth,
        lambda c: c | {"other": load_truth.read([files[c["case"]]], c["scan"])},
    ]
    for case in _readable(Dataset(items, Compose(steps)), failures):
        other = zip(model.regions.names, case["other"], strict=True)
        scorer.add(case, {name: channel > 0 for name, channel in other if channel.max() >= 0})
    return Evaluation.of(items, failures, scorer.scores, gallery)
