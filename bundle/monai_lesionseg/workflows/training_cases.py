"""The cases of a training run: checked as a whole before the first step, and never all in memory."""

import pickle
import tempfile
import weakref
from collections.abc import Callable, Iterator, Sequence
from functools import partial
from pathlib import Path

from monai.data import Dataset
from tqdm import tqdm

from monai_lesionseg.datasets.datalist import refuse_cases
from monai_lesionseg.transforms.tensors import Data
from monai_lesionseg.workflows.pipeline import Failure, attempt


def outcomes_of[Outcome](items: Sequence[Data], step: Callable[[Data], Outcome]) -> Iterator[Outcome | Failure]:
    """What a step makes of each item, or why it cannot."""
    for item in tqdm(items, desc="Checking", unit="case", leave=False, disable=None):
        yield _outcome(item, step)


def _outcome[Outcome](item: Data, step: Callable[[Data], Outcome]) -> Outcome | Failure:
    return Failure(item["problem"]) if "problem" in item else attempt(partial(step, item), item)


class CheckedCases(Dataset):
    """Cases that are decoded when they are asked for. If one is bad, the error lists all bad ones of ``every_case``.

    So a sound data set is decoded only once, and an unsound one needs only one round of repairs.
    """

    def __init__(self, data: Sequence[Data], transform: Callable[[Data], Data], every_case: Sequence[Data]) -> None:
        super().__init__(data, transform)
        self.every_case = every_case

    def _transform(self, index: int) -> Data:
        return self.decode(self.data[index])

    def decode(self, item: Data) -> Data:
        if isinstance(case := _outcome(item, self.transform), Failure):
            outcomes = outcomes_of(self.every_case, self.transform)
            raise refuse_cases([own.message for own in outcomes if isinstance(own, Failure)] or [case.message])
        return case


class StoredCases(CheckedCases):
    """Cases that are decoded now, into a file that has no name and goes with the process.

    Args:
        folder: where the file lies. The system's temporary folder would often be memory itself.
        also_check: cases that are decoded only to find out whether they can be.
        needed: False in a process that never asks for a case.
    """

    def __init__(
        self,
        data: Sequence[Data],
        transform: Callable[[Data], Data],
        every_case: Sequence[Data],
        folder: Path,
        also_check: Sequence[Data] = (),
        *,
        needed: bool = True,
    ) -> None:
        super().__init__(data, transform, every_case)
        self.offsets = []
        if needed and data:
            folder.mkdir(parents=True, exist_ok=True)
            self.file = tempfile.TemporaryFile(dir=folder)  # noqa: SIM115  (It is open for as long as this lives.)
            weakref.finalize(self, self.file.close)
            for item in data:
                self.offsets.append(self.file.tell())
                pickle.dump(self.decode(item), self.file)
        for item in also_check if needed else ():
            self.decode(item)

    def _transform(self, index: int) -> Data:
        self.file.seek(self.offsets[index])
        return pickle.load(self.file)
