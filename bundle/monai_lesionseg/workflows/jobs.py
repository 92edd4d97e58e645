"""One case before it is processed."""

import contextlib
import os
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path

from monai_lesionseg.errors import InputError
from monai_lesionseg.io.discovery import is_present
from monai_lesionseg.io.image import Source


@dataclass(frozen=True)
class Job:
    """One case to process: a ``source``, or the ``problem`` that left it without one.

    Attributes:
        masks: further files, by the name of their option.
        listed_in: the resolved path of the list that named it, if one did.
        columns: the other cells of its row in that list.
    """

    name: str
    input: str
    source: Source | None = None
    problem: str = ""
    masks: dict[str, Path] = field(default_factory=dict)
    listed_in: str = ""
    columns: dict[str, str] = field(default_factory=dict)

    @cached_property
    def path(self) -> str:
        return os.path.realpath(self.input)

    @property
    def series(self) -> str:
        return self.source.uid if self.source else ""

    @property
    def is_missing(self) -> bool:
        """Whether there is nothing at its path, as when a disk is not mounted."""
        return self.source is None and not is_present(Path(self.input))

    @cached_property
    def digest(self) -> str:
        """That of the source, or empty if it cannot be read."""
        with contextlib.suppress(OSError, InputError):
            if self.source:
                return self.source.digest()
        return ""
