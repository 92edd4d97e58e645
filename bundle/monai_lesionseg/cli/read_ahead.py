"""Read a command's first scan on another core, while torch and MONAI are imported."""

import contextlib
import threading
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from monai_lesionseg.io.files import File
from monai_lesionseg.io.image import Image, Source
from monai_lesionseg.io.readers import read_image


class ReadAhead:
    """Starts to read ``path`` if it is a NIfTI file, whose inflating leaves Python's lock to the imports."""

    def __init__(self, path: Path) -> None:
        self.source = Source(str(path), "nifti", (File(path),))
        self.scans: dict[object, Image] = {}  # By the file's stamp, since it may be replaced in the meantime.
        self.thread = threading.Thread(target=self._read, daemon=True)
        self.thread.start()

    def offer(self, items: Sequence[dict[str, Any]]) -> list[dict[str, Any]]:
        """The items, of which that of this file gets a way to ``read`` it."""
        return [item | {"read": self._take} if item["image"] == self.source else item for item in items]

    def _read(self) -> None:
        if self.source.name.lower().endswith((".nii", ".nii.gz")) and self.source.files[0].exists():
            with contextlib.suppress(Exception):  # The case reads the file again, and reports the error.
                stamp = self.source.files[0].stamp()
                self.scans[stamp] = read_image(self.source)

    def _take(self) -> Image:
        self.thread.join()
        return self.scans.pop(self.source.files[0].stamp(), None) or read_image(self.source)
