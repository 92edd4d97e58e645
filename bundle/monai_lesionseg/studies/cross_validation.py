"""``evaluate --folds``: k-fold cross-validation by patient."""

import json
from dataclasses import replace
from pathlib import Path
from typing import Any

from monai_lesionseg.datasets import encode_datalist, read_cases
from monai_lesionseg.datasets.splits import assign_folds
from monai_lesionseg.errors import InputError
from monai_lesionseg.io.files import PathLike, Paths, as_paths
from monai_lesionseg.io.output_folder import OutputFolder
from monai_lesionseg.measure.scores import CaseScore
from monai_lesionseg.reports.gallery import Gallery
from monai_lesionseg.workflows.evaluation import evaluate
from monai_lesionseg.workflows.scored import Evaluation, EvaluationFolder
from monai_lesionseg.workflows.training import train


def cross_validate(
    dataset: Paths,
    output: PathLike,
    folds: int,
    *,
    device: str = "auto",
    runtime: str = "auto",
    tta: bool = False,
    **training: Any,
) -> Evaluation:
    """Train from random weights once for each fold of ``train`` and ``val``, and score each case when it is left out.

    ``test`` is never touched. Each fold is a run in ``output/fold-N``, which resumes.

    Args:
        training: further options of :func:`train`, such as ``task``, ``epochs`` and ``settings``.
    """
    cases = [case for case in read_cases(dataset) if case.split in ("train", "val")]
    fold_of = assign_folds(cases, folds)
    if not 2 <= folds <= len(fold_of):
        raise InputError(f"{as_paths(dataset)[0]}: its {len(fold_of)} patients in train and val give no {folds} folds.")
    folder, gallery, items = EvaluationFolder(Path(output)), Gallery(), []
    outcomes: list[CaseScore | str] = []
    for fold in range(1, folds + 1):
        run = folder.path / f"fold-{fold}"
        divided = [replace(case, split="fold" if fold_of[case.patient] == fold else "train") for case in cases]
        OutputFolder(run, "fold").replace({"datalist.json": encode_datalist(divided)})
        trained = train(run, run, device=device, **training)
        part = evaluate(run, run, split="fold", bundle=trained, device=device, runtime=runtime, tta=tta)
        items += [item | {"fold": fold} for item in part.items]
        outcomes += part.outcomes
        gallery.keep(part.gallery.panels)
    evaluation = Evaluation(items, outcomes, gallery)
    folder.write(evaluation, {"folds": folds, "cost": json.loads((run / "summary.json").read_bytes())["cost"]})
    return evaluation
