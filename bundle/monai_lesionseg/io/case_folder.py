"""The folder of one case, which keeps a person's correction of the mask through every later run."""

import json
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from monai_lesionseg.io.files import write_bytes
from monai_lesionseg.io.output_folder import OutputFolder

PREDICTION, CORRECTION = ".prediction", ".correction"
"""The stems of the hidden copies of a case's predicted mask and of its corrected one."""

_MASKS = ("mask.nii.gz", "mask.nrrd", "mask.png")


class CaseFolder(OutputFolder):
    """Beside the results, it holds hidden copies of the predicted and the corrected mask, which no run removes."""

    @property
    def report(self) -> dict[str, Any]:
        """The content of ``report.json``, or nothing if there is none."""
        try:
            return json.loads((self.path / "report.json").read_bytes())
        except OSError, ValueError:
            return {}

    @property
    def edited_mask(self) -> Path | None:
        """The mask that a person has changed in place since the last run."""
        edited = [name for name in _MASKS if name in self.hashes and self.is_changed(name)]
        return max((self.path / name for name in edited), key=lambda path: path.stat().st_mtime_ns, default=None)

    @property
    def correction(self) -> Path | None:
        """The latest mask that a person made."""
        return self.edited_mask or self.kept(CORRECTION)

    @property
    def prediction(self) -> Path | None:
        """The mask that the network made. Version 0.1.0 kept no copy of it."""
        if copy := self.kept(PREDICTION):
            return copy
        is_predicted = self.report.get("weights_sha256") and not self.edited_mask
        return next((self.path / name for name in _MASKS if is_predicted and (self.path / name).is_file()), None)

    def is_own_mask(self, path: Path) -> bool:
        return path.name in _MASKS and path.resolve().parent == self.path.resolve()

    def kept(self, stem: str) -> Path | None:
        """The copy that :meth:`keep` made of the ``PREDICTION`` or the ``CORRECTION``."""
        return next((path for name in _MASKS if (path := self.path / name.replace("mask", stem)).is_file()), None)

    def keep(self, stem: str, files: Mapping[str, bytes]) -> None:
        """Keep the mask among a case's files as its ``PREDICTION`` or its ``CORRECTION``."""
        name = next(name for name in _MASKS if name in files)
        write_bytes(self.path / name.replace("mask", stem), files[name])

    def replace_with_prediction(self, files: Mapping[str, bytes], job: str) -> None:
        self.require_replaceable(*files, *self.hashes)
        self.keep(PREDICTION, files)
        self.replace(files, job)

    def replace_with_correction(self, files: Mapping[str, bytes], job: str, edited: Mapping[str, bytes]) -> None:
        """Write the results of a correction.

        Args:
            edited: the file that a person changed in place, as it was when it was measured. It stays as it is.
        """
        files = {**files, **edited}
        self.require_replaceable(*(name for name in (*files, *self.hashes) if name not in edited))
        if (prediction := self.prediction) and not self.kept(PREDICTION):
            self.keep(PREDICTION, {prediction.name: prediction.read_bytes()})
        self.keep(CORRECTION, files)
        self.replace(files, job)

    def clear(self) -> None:
        if self.correction is None:
            super().clear()
            if not self.ledger.exists() and (prediction := self.kept(PREDICTION)):
                prediction.unlink()
