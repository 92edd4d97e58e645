"""Splits, always by patient."""

import hashlib
import re
from collections.abc import Iterable, Sequence
from dataclasses import replace

from monai_lesionseg.datasets.case import Case
from monai_lesionseg.errors import InputError
from monai_lesionseg.io.image import format_of

_HELD_OUT_SHARE = 0.15  # For `val`, and again for `test`.
_SYNONYMS = {"training": "train", "validation": "val", "valid": "val", "testing": "test"}


def split_name(given: str) -> str:
    return _SYNONYMS.get(given.lower(), given.lower())


def assign_splits(cases: Sequence[Case]) -> list[Case]:
    """Give every case a split, and refuse a patient who is in two.

    A case without one follows its patient's other cases. The rest are for training if ``val`` is given
    already, and are otherwise divided 70:15:15. One or two patients are too few to spare any.
    """
    splits: dict[str, str] = {}
    for case in cases:
        if case.split and splits.setdefault(case.patient, case.split) != case.split:
            raise InputError(
                f"{case.image}: its patient {case.patient!r} is in both {splits[case.patient]!r} and {case.split!r}. "
                "Keep each patient in one split."
            )
    if "val" not in splits.values():
        for patients in _in_order([case for case in cases if case.patient not in splits]):
            splits |= _divide(patients)
    return [replace(case, split=splits.get(case.patient, "train")) for case in cases]


def assign_folds(cases: Sequence[Case], folds: int) -> dict[str, int]:
    """Each patient's fold, from 1. The folds' numbers of patients differ by one at most."""
    fold_of: dict[str, int] = {}
    for patients in _in_order(cases):
        shares = sorted((len(fold_of) + index) % max(1, folds) + 1 for index in range(len(patients)))
        fold_of |= zip(patients, shares, strict=True)
    return fold_of


def _in_order(cases: Sequence[Case]) -> tuple[list[str], list[str]]:
    """The patients of pictures, and the others, each in the order in which they are cut into blocks."""
    slices = {case.patient for case in cases if format_of(case.image) == "picture"}
    # Loose slices with neighbouring numbers may share a patient, so they stay together.
    return sorted(slices, key=_natural_order), sorted({case.patient for case in cases} - slices, key=_fixed_shuffle)


def divide_at_random(patients: Iterable[str], *, test: bool) -> dict[str, str]:
    """Each patient's split, whatever the order of their names. Without ``test``, only ``val`` is held out."""
    return _divide(sorted(patients, key=_fixed_shuffle), test=test)


def _divide(patients: list[str], *, test: bool = True) -> dict[str, str]:
    count = max(1, round(_HELD_OUT_SHARE * len(patients))) if len(patients) > 2 else 0
    held_out = ["val"] * count + ["test"] * count * test
    return dict(zip(patients, ["train"] * (len(patients) - len(held_out)) + held_out, strict=True))


def _natural_order(name: str) -> str:
    return re.sub(r"\d+", lambda number: number[0].zfill(20), name)


def _fixed_shuffle(name: str) -> bytes:
    return hashlib.sha256(name.encode(errors="replace")).digest()
