"""Where decoded slices wait to be drawn."""

import tempfile
import weakref
from collections.abc import Callable
from functools import cached_property, partial
from pathlib import Path
from typing import IO

import torch

from monai_lesionseg.io.files import PathLike


class SliceStore:
    """Keeps volumes on a device up to a limit, and the rest in a file without a name, which ends with the process.

    Slices are read from the file and not mapped, so that the process's memory does not grow with them.

    Args:
        folder: where the file lies. The system's temporary folder would often be memory itself.
    """

    def __init__(self, device: torch.device, limit_gb: float, folder: PathLike | None) -> None:
        self.device, self.room, self.folder = device, limit_gb * 1e9, folder

    def add(self, volume: torch.Tensor) -> Callable[[int], torch.Tensor]:
        """Keep ``(channels, slices, rows, columns)`` in half precision, and give a function that fetches a slice."""
        volume = volume.as_subclass(torch.Tensor).half()
        if volume.nbytes <= self.room:
            self.room -= volume.nbytes
            return partial(volume.to(self.device).select, 1)
        start = self._file.seek(0, 2)
        for planes in volume.unbind(dim=1):
            self._file.write(planes.cpu().contiguous().numpy())
        return partial(self._read, start, volume[:, 0].shape)

    @cached_property
    def _file(self) -> IO[bytes]:
        if self.folder is not None:
            Path(self.folder).mkdir(parents=True, exist_ok=True)
        file = tempfile.TemporaryFile(dir=self.folder)  # noqa: SIM115  (It is open for as long as the store lives.)
        weakref.finalize(self, file.close)
        return file

    def _read(self, start: int, shape: torch.Size, z: int) -> torch.Tensor:
        planes = torch.empty(shape, dtype=torch.half, pin_memory=self.device.type == "cuda")
        self._file.seek(start + z * planes.nbytes)
        self._file.readinto(planes.numpy())  # type: ignore[attr-defined]
        return planes.to(self.device, non_blocking=True)
