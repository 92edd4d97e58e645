"""Histograms, as bars that a page lays out itself, so that they follow its width and its theme."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from monai_lesionseg.reports.pages import Format, percent


@dataclass(frozen=True)
class Bar:
    """Its ``height`` is a share of the chart's, and its ``marked`` part a share of its own."""

    title: str
    height: float
    marked: float = 0
    label: str = ""


@dataclass(frozen=True)
class Chart:
    """Bars of equal width, over ticks that are pairs of a share of the chart's width and a text."""

    caption: str
    bars: Sequence[Bar]
    ticks: Sequence[tuple[float, str]]


def density_chart(histogram: Mapping[str, Any]) -> Chart:
    """The lung's densities from a report, with the infection marked."""
    first, step, peak = histogram["first_hu"], histogram["step_hu"], max(histogram["lung"])
    bars = [
        Bar(f"From {first + n * step} HU: {percent(lung)}", lung / peak, lung and infection / lung)
        for n, (lung, infection) in enumerate(zip(histogram["lung"], histogram["infection"], strict=True))
    ]
    ticks = [((hu - first) / (step * len(bars)), f"{hu} HU") for hu in (-900, -500, -100)]
    caption = f"The lung by density, with the infection in orange. The tallest bar of {step} HU holds {percent(peak)}."
    return Chart(caption, bars, ticks)


def cohort_chart(title: str, values: Sequence[float], form: Format) -> Chart:
    """How many cases have each value of a figure, in about twenty bins of a round width."""
    low, high = min(0, *values), max(0, *values)
    rough = max(high - low, 0.1) / 20
    step = next(width for n in (1, 2, 5, 10) if (width := n * 10 ** math.floor(math.log10(rough))) >= rough)
    first, last = 5 * math.floor(low / step / 5), 5 * math.ceil(max(high, low + 0.1) / step / 5)
    edges = (np.arange(first, last + 1) * step).round(9).tolist()
    counts = np.histogram(np.clip(values, edges[0], edges[-1]), edges)[0].tolist()
    bars = [
        Bar(f"{form(edges[n])} to {form(edges[n + 1])}: {count:,}", count / max(counts), label=f"{count or ''}")
        for n, count in enumerate(counts)
    ]
    ticks = [(n / len(bars), form(edge)) for n, edge in enumerate(edges) if n % 5 == 0]
    lower, median, upper = map(form, np.percentile(values, [25, 50, 75]).tolist())
    quartiles = f", quartiles {lower} and {upper}" if len(values) > 3 else ""
    return Chart(f"{title}: median {median}{quartiles}.", bars, ticks)
