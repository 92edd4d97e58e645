"""The worst cases of an evaluation, kept as small planes so that memory stays flat."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from monai_lesionseg.io.appearance import value_range
from monai_lesionseg.measure.scores import CaseScore

LOWEST_DICE, FALSE_POSITIVES = 8, 4


@dataclass(frozen=True, eq=False)
class Panel:
    """The plane of a case in which truth and prediction differ most.

    Attributes:
        picture: in 0..1, with ``aspect`` as the height of a pixel over its width.
        outlines: bool planes, by their names in the legend.
    """

    case: str
    score: CaseScore
    picture: np.ndarray
    aspect: float
    outlines: dict[str, np.ndarray]


@dataclass
class Gallery:
    """The cases with the lowest Dice in the last region, then those with no such region and most predicted."""

    window: Sequence[float] | None = None
    panels: list[Panel] = field(default_factory=list)

    def add(
        self,
        case: Mapping[str, Any],
        score: CaseScore,
        truth: Mapping[str, np.ndarray],
        found: Mapping[str, np.ndarray],
    ) -> None:
        scan = case["scan"]
        first, last = next(iter(score.regions)), list(score.regions)[-1]
        if last not in truth:
            return
        true, predicted = truth[last], found[last]
        z = np.argmax([np.count_nonzero(a != b) for a, b in zip(true, predicted, strict=True)])
        step = max(1, max(true.shape[1:]) // 512)
        outlines = {f"predicted {first}": found[first]} if score.nested else {}
        outlines |= {f"true {last}": true, f"predicted {last}": predicted}
        low, high = self.window or value_range(scan.voxels)
        picture = ((scan.voxels[z, ::step, ::step].astype(np.float32) - low) / (high - low)).clip(0, 1)
        planes = {name: volume[z, ::step, ::step].copy() for name, volume in outlines.items()}
        self.keep([Panel(case["case"], score, picture, scan.grid.spacing[1] / scan.grid.spacing[2], planes)])

    def keep(self, panels: Sequence[Panel]) -> None:
        positive = [panel for panel in (*self.panels, *panels) if panel.score.last.true]
        false = [panel for panel in (*self.panels, *panels) if panel.score.last.predicted and not panel.score.last.true]
        self.panels = [
            *sorted(positive, key=lambda panel: panel.score.last.dice or 0)[:LOWEST_DICE],
            *sorted(false, key=lambda panel: -(panel.score.ratios[1] or 0))[:FALSE_POSITIVES],
        ]
