"""The pictures that a training run leaves: its curves, and a few predictions."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Self

import numpy as np
from matplotlib.lines import Line2D
from matplotlib.ticker import MaxNLocator

from monai_lesionseg.io.appearance import value_range
from monai_lesionseg.io.image import Image
from monai_lesionseg.reports.plots import draw_outline, sheet
from monai_lesionseg.reports.summary import printable
from monai_lesionseg.reports.views import windowed

_COLOURS = ("#56b4e9", "#e69f00", "#00b884", "#cc79a7", "#d55e00", "#c8b800", "#9664ff", "#0072b2")


@dataclass(frozen=True, eq=False)
class Example:
    """One slice of a case, with a bool plane for each region. ``aspect`` is a pixel's height over its width."""

    case: str
    picture: np.ndarray
    aspect: float
    truth: np.ndarray
    predicted: np.ndarray

    @classmethod
    def of(
        cls,
        case: str,
        scan: Image,
        window: Sequence[float] | None,
        axis: int,
        label: np.ndarray,
        predicted: np.ndarray,
    ) -> Self:
        """The slice along ``axis`` that shows the most regions, and among those the most of them."""
        areas = np.count_nonzero(np.moveaxis(label > 0, axis + 1, 1), axis=(2, 3))
        index, step = np.lexsort([areas.sum(axis=0), (areas > 0).sum(axis=0)])[-1], 1 + max(label.shape[1:]) // 768
        part = np.s_[:: -step if axis else step, ::step]  # The head belongs at the top.
        picture = windowed(scan.voxels.take(index, axis)[part], window or value_range(scan.voxels))
        truth, found = (regions.take(index, axis + 1)[:, *part] > 0 for regions in (label, predicted))
        return cls(case, np.asarray(picture), float(np.divide(*np.delete(scan.grid.spacing, axis))), truth, found)


def curves_plot(losses: Mapping[int, float], dices: Mapping[int, Mapping[str, float]], kept_epoch: int) -> bytes:
    """The loss of each epoch, and each region's Dice at each validation."""
    regions = list(dict.fromkeys(name for own in dices.values() for name in own))
    with sheet(1, 1 + bool(regions), (4.8, 3.4)) as drawing:
        drawing.axes[0].plot(list(losses), list(losses.values()), marker="." if len(losses) < 30 else "")
        drawing.axes[0].set(title="Training loss", ylim=(0, None))
        for number, name in enumerate(regions):
            scores = {epoch: own[name] for epoch, own in dices.items() if name in own}
            style = {"color": _COLOURS[number % len(_COLOURS)], "marker": ".", "clip_on": False}
            drawing.axes[1].plot(list(scores), list(scores.values()), label=name, **style)
            drawing.axes[1].set(title="Validation Dice", ylim=(0, 1))
        for axes in drawing.axes:
            axes.axvline(kept_epoch, color="grey", linestyle="--", linewidth=0.8, label=f"kept: epoch {kept_epoch}")
            axes.set(xlabel="Epoch", xlim=(0, None))
            axes.xaxis.set_major_locator(MaxNLocator(integer=True))
        drawing.axes[-1].legend(frameon=False, ncols=1 + len(regions) // 10)
    return drawing.png


def predictions_plot(examples: Sequence[Example], regions: Sequence[str], title: str) -> bytes:
    """A column for each example, with its labels above and the prediction below."""
    colours = [_COLOURS[number % len(_COLOURS)] for number in range(len(regions))]
    with sheet(2, len(examples), (max(2.8, 5.6 / len(examples)), 3)) as drawing:
        for example, column in zip(examples, drawing.axes.reshape(2, -1).T, strict=True):
            for axes, planes, name in zip(
                column, (example.truth, example.predicted), ("label", "prediction"), strict=True
            ):
                axes.imshow(example.picture, cmap="gray", vmin=0, vmax=255, aspect=example.aspect)
                axes.set_title(f"{printable(example.case)[-24:]}: {name}")
                axes.set_axis_off()
                for plane, colour in zip(planes, colours, strict=True):
                    draw_outline(axes, plane, colour)
        drawing.figure.suptitle(title)
        lines = [Line2D([], [], color=colour) for colour in colours]
        drawing.figure.legend(lines, regions, loc="outside lower center", ncols=4, frameon=False)
    return drawing.png
