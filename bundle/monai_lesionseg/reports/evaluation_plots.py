"""The figures of an evaluation."""

import math
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
from matplotlib.lines import Line2D

from monai_lesionseg.measure.scores import CaseScore
from monai_lesionseg.reports.gallery import Panel
from monai_lesionseg.reports.pages import percent
from monai_lesionseg.reports.plots import draw_outline, sheet
from monai_lesionseg.reports.summary import printable

_OUTLINE_COLOURS = ("#56b4e9", "#ff5030", "#30e080")  # Lung, truth and prediction, as in MS-DCANet's Figure 6.


def ratio_plot(scores: Sequence[CaseScore], summary: Mapping[str, Any]) -> bytes:
    """Predicted against true ratios, and their Bland-Altman plot."""
    pairs = [(true, predicted or 0) for true, predicted in (score.ratios for score in scores) if true is not None]
    true, predicted = 100 * np.array(pairs).T
    ratio = "infection ratio" if scores[0].nested else "share of the image"
    with sheet(1, 2, (4.6, 3.8)) as drawing:
        scatter, differences = drawing.axes
        scatter.axline((0, 0), slope=1, color="grey", linewidth=0.8)
        scatter.scatter(true, predicted, s=16, alpha=0.6)
        correlation = summary["ratio_correlation"]
        title = f"Mean error {summary['ratio_error_points']:.1f} points"
        title += "" if correlation is None else f", r = {correlation:.2f}"
        scatter.set(xlabel=f"True {ratio}, %", ylabel="Predicted, %", title=title)
        differences.scatter((true + predicted) / 2, predicted - true, s=16, alpha=0.6)
        for name in ("upper_limit", "bias", "lower_limit"):
            if (level := summary[f"ratio_{name}_points"]) is not None:
                differences.axhline(level, color="C1", linewidth=0.8, linestyle="-" if name == "bias" else "--")
                place = {"xycoords": ("axes fraction", "data"), "va": "center", "color": "C1"}
                differences.annotate(f" {name.replace('_', ' ')} {level:+.1f}", (1, level), **place)
        differences.set(xlabel="Mean of both, %", ylabel="Predicted minus true, points", title="Bland-Altman")
    return drawing.png


def gallery_plot(panels: Sequence[Panel]) -> bytes:
    columns = min(4, len(panels))
    with sheet(math.ceil(len(panels) / columns), columns, (3.6 if columns > 1 else 5, 3.8)) as drawing:
        for axes in drawing.axes:
            axes.set_axis_off()
        for axes, panel in zip(drawing.axes, panels, strict=False):
            axes.imshow(panel.picture, cmap="gray", vmin=0, vmax=1, aspect=panel.aspect)
            colours = dict(zip(panel.outlines, _OUTLINE_COLOURS[-len(panel.outlines) :], strict=True))
            for name, plane in panel.outlines.items():
                draw_outline(axes, plane, colours[name])
            true, predicted = map(percent, panel.score.ratios)
            dice = "" if panel.score.last.dice is None else f"Dice {panel.score.last.dice:.2f}, "
            axes.set_title(f"{printable(panel.case)[:36]}\n{dice}true {true}, predicted {predicted}")
        lines = [Line2D([], [], color=colour) for colour in colours.values()]
        drawing.figure.legend(lines, list(colours), loc="outside lower center", ncols=3, frameon=False)
    return drawing.png
