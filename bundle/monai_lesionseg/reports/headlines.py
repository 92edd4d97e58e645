"""The few figures of a case that are worth a column, in the index and on the terminal."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from monai_lesionseg.reports.pages import (
    CT_SEVERITY,
    SIZES,
    ZONE_SEVERITY,
    Format,
    lookup,
    millilitres,
    percent,
    points,
    signed,
    whole,
)

type Row = Mapping[str, Any]
"""A case's ``case``, ``input``, ``status`` and ``message``, followed by its report."""


@dataclass(frozen=True)
class Headline:
    """A column.

    Attributes:
        keys: the way to its figure in a row.
        meaning: the full name, where the title is too short to be clear.
    """

    title: str
    keys: tuple[str, ...]
    form: Format
    meaning: str = ""

    def value(self, row: Row) -> float | None:
        found = lookup(row, self.keys)
        return found if isinstance(found, int | float) else None  # A user's own column may have a figure's name.

    def text(self, row: Row) -> str:
        return self.form(self.value(row))


_CHEST = (
    Headline("infection", ("infection_ratio",), percent),
    Headline("left", ("left", "infection_ratio"), percent),
    Headline("right", ("right", "infection_ratio"), percent),
    Headline("lung mL", ("lung_ml",), millilitres),
    Headline("infection mL", ("infection_ml",), millilitres),
    Headline("lobes /25", ("ct_severity_score",), whole, CT_SEVERITY),
    Headline("thirds /24", ("severity_score",), whole, ZONE_SEVERITY),
)
_CHANGE = (
    Headline("infection before", ("before", "infection_ratio"), percent),
    Headline("infection after", ("after", "infection_ratio"), percent),
    Headline("difference", ("difference", "infection_ratio"), signed(points)),
    *(Headline(f"{kind} mL", (f"{kind}_ml",), millilitres) for kind in ("new", "persisting", "resolved")),
)


def headlines(rows: Sequence[Row]) -> list[Headline]:
    """The columns for which at least one row has a figure."""
    labels = [row["labels"] for row in rows if isinstance(row.get("labels"), Mapping)]
    sizes = dict.fromkeys((name, key) for own in labels for name in own for key in own[name])
    of_labels = [Headline(f"{name} {SIZES[key][0]}", ("labels", name, key), SIZES[key][1]) for name, key in sizes]
    return [column for column in (*_CHEST, *_CHANGE, *of_labels) if any(column.value(row) is not None for row in rows)]
