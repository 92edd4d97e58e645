"""What a :class:`Segmenter` gives for one image."""

from collections.abc import Mapping, Sequence
from dataclasses import asdict
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np

from monai_lesionseg import __version__
from monai_lesionseg.io.files import PathLike
from monai_lesionseg.io.image import Image
from monai_lesionseg.io.output_folder import OutputFolder
from monai_lesionseg.measure.chest import LOBE_FIELDS, Chest
from monai_lesionseg.measure.spread import Spread
from monai_lesionseg.reports.writer import ReportWriter
from monai_lesionseg.transforms.sizes import Sizes
from monai_lesionseg.transforms.tensors import Data, mask_of

SCHEMA_VERSION = 1

if TYPE_CHECKING:

    class _Figures(Chest, Sizes):
        """This tells type checkers and editors which attributes a result takes from its figures."""

else:
    _Figures = object


class Result(_Figures):
    """A mask and its figures. Each figure of ``report.json`` is an attribute, as in ``result.left.upper.lung_ml``.

    Attributes:
        scan: the image as it was read. Its voxels, ``axial_mask`` and ``maps`` are in the axial view of its grid.
        maps: further volumes that are saved beside the mask, by name.
        window: the values that its page shows as black and white.
        spread: how far the members of an ensemble differ, or None for a single network.
    """

    def __init__(
        self, case: Data, label_names: Mapping[str, str], window: Sequence[float] | None, made_by: Mapping[str, Any]
    ) -> None:
        self.scan: Image = case["scan"]
        self.axial_mask = mask_of(case["pred"])
        self.maps: dict[str, np.ndarray] = case.get("maps", {})
        self.spread: Spread | None = case.get("spread")
        self.warnings: list[str] = [*self.scan.warnings, *case.get("warnings", ())]
        figures = {
            key: part for key, part in asdict(case["figures"]).items() if part is not None or key not in LOBE_FIELDS
        }
        self.report: dict[str, Any] = {"schema_version": SCHEMA_VERSION, **figures}
        self.report["warnings"] = self.warnings
        if spread := self.spread:
            self.report["spread"] = asdict(spread) | {"points": spread.points, "review": spread.review}
            span = f"{spread.lowest_ratio:.1%} to {spread.highest_ratio:.1%}"
            self.warnings += [f"Review this case: the ensemble's members give {span}."] * spread.review
        self.report |= {**made_by, "version": __version__}
        vars(self).update(self.report | vars(case["figures"]) | vars(self))
        self._label_names, self.window, self._axes_reversed = label_names, window, case["axes_reversed"]

    @property
    def mask(self) -> np.ndarray:
        """The labels as uint8, in the order of the input's own array."""
        mask = self.scan.grid.from_axial(self.axial_mask)
        mask = mask[..., 0] if self.scan.grid.unit is None else mask
        return np.ascontiguousarray(mask.T if self._axes_reversed else mask)

    def save(self, folder: PathLike, *, tags: Sequence[str] = (), dicom: bool = False) -> Path:
        """Write the mask, ``report.json`` and ``report.html``. A file that lesionseg did not write is never replaced.

        Args:
            tags: DICOM keywords to copy into the report.
            dicom: also write a DICOM SEG and SR.
        """
        path, writer = Path(folder), ReportWriter(self._label_names, self.window, tags, dicom=dicom, in_cohort=False)
        OutputFolder(path).replace(writer(path.resolve().name, self.scan, self.axial_mask, self.maps, self.report))
        return path
