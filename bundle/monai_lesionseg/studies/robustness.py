"""``robustness``: accuracy under noise, as in MS-DCANet's Figure 12."""

import zlib
from collections.abc import Sequence
from typing import Any

import torch
from monai.config import KeysCollection
from monai.transforms import MapTransform

from monai_lesionseg.datasets import load_split
from monai_lesionseg.errors import InputError
from monai_lesionseg.io.files import PathLike, Paths
from monai_lesionseg.reports.plots import sheet
from monai_lesionseg.studies.outcome import Study, StudyFolder
from monai_lesionseg.transforms.tensors import Data
from monai_lesionseg.workflows.evaluation import score_cases
from monai_lesionseg.workflows.segmenter import Segmenter

VARIANCES = (0.002, 0.01, 0.05, 0.15, 0.25, 0.35, 0.45)
_PHOTONS = 255  # In a white pixel.
_TITLES = {"dice": "F1 (Dice)", "miou": "mIoU", "recall": "Sensitivity", "precision": "Precision"}
_TITLES |= {"asd_mm": "ASD, mm", "asd_pixels": "ASD, pixels"}


class AddNoised(MapTransform):
    """Add Gaussian noise of a ``variance`` to ``image``, or Poisson noise for None, and clip it to 0..1 again.

    A case's name seeds its noise, so that every model sees the same.
    """

    def __init__(self, variance: float | None, keys: KeysCollection = "image") -> None:
        super().__init__(keys)
        self.variance = variance

    def __call__(self, data: Data) -> Data:
        image, seed = data[self.keys[0]].float(), zlib.crc32(ascii(data["case"]).encode())
        random = torch.Generator().manual_seed(seed)
        if self.variance is None:
            image = torch.poisson(image.clamp(min=0) * _PHOTONS, random) / _PHOTONS
        else:
            image = image + torch.randn(image.shape, generator=random) * self.variance**0.5
        return data | {self.keys[0]: image.clamp(0, 1).half()}


def robustness(
    dataset: Paths,
    output: PathLike,
    *,
    split: str = "test",
    variances: Sequence[float] | None = None,
    **options: Any,
) -> Study:
    """Score a split without noise, with Gaussian noise of each variance, and with Poisson noise.

    The options are those of :class:`Segmenter`.
    """
    if wrong := [variance for variance in variances or () if not 0 < variance <= 1]:
        raise InputError(f"{wrong[0]}: a variance must lie above 0 and at most at 1, the image's whole range.")
    folder, segmenter = StudyFolder(output, "robustness"), Segmenter(**options)
    items, regions = load_split(dataset, split), segmenter.model.regions.names
    rows = []
    failures: dict[str, None] = {}
    for noise, variance in (
        ("none", 0.0),
        *(("gaussian", v) for v in sorted(variances or VARIANCES)),
        ("poisson", None),
    ):
        evaluation = score_cases(segmenter, items, AddNoised(variance))
        failures |= dict.fromkeys(evaluation.failures)
        for region in regions:
            figures = {name: evaluation.summary.get(f"{region}_{name}") for name in (*_TITLES, "missed_cases")}
            rows.append({"noise": noise, "variance": variance, "region": region, **figures})
    return folder.write(Study(rows, list(failures), ok=not failures), _plot(rows, list(regions)))


def _plot(rows: Sequence[dict[str, Any]], regions: Sequence[str]) -> bytes:
    metrics = [name for name in _TITLES if any(row[name] is not None for row in rows)] or ["dice"]
    with sheet(1, len(metrics), (3.1, 3.3)) as drawing:
        for axes, metric in zip(drawing.axes, metrics, strict=True):
            for index, region in enumerate(regions):
                *gaussian, poisson = (row for row in rows if row["region"] == region)
                curve = [row["variance"] for row in gaussian], [row[metric] for row in gaussian]
                axes.plot(*curve, "o-", color=f"C{index}", markersize=3, label=f"{region}, Gaussian")
                if poisson[metric] is not None:
                    axes.axhline(poisson[metric], color=f"C{index}", linestyle=":", label=f"{region}, Poisson")
            axes.set(title=_TITLES[metric], xlabel="Variance", ylim=(0, None if "asd" in metric else 1.02))
        drawing.figure.legend(
            *drawing.axes[0].get_legend_handles_labels(), loc="outside lower center", ncols=6, frameon=False
        )
    return drawing.png
