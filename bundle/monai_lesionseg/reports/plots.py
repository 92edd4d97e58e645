"""What every figure shares. Importing matplotlib is slow, so only commands that draw import this module."""

import io
from collections.abc import Iterator
from contextlib import contextmanager

import matplotlib
import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.rcsetup import cycler

COLOURS = ("#0072b2", "#d55e00", "#009e73", "#cc79a7", "#e69f00", "#56b4e9", "#000000")
_STYLE = {
    "text.parse_math": False,  # A case may be called $x$.
    "axes.prop_cycle": cycler(color=COLOURS),
    "axes.spines.top": False,
    "axes.spines.right": False,
    "axes.titlesize": 10,
    "font.size": 9,
}


class Sheet:
    """A grid of axes, and after :func:`sheet` has ended, its ``png``."""

    def __init__(self, rows: int, columns: int, cell: tuple[float, float]) -> None:
        self.figure = Figure((columns * cell[0], rows * cell[1]), dpi=110, layout="constrained")
        self.axes: np.ndarray = self.figure.subplots(rows, columns, squeeze=False).ravel()
        self.png = b""


@contextmanager
def sheet(rows: int, columns: int, cell: tuple[float, float] = (4, 3.2)) -> Iterator[Sheet]:
    """Draw without a display and without pyplot's global state. ``cell`` is the size of each axes, in inches."""
    with matplotlib.rc_context(_STYLE):  # type: ignore[arg-type]
        drawing, buffer = Sheet(rows, columns, cell), io.BytesIO()
        yield drawing
        drawing.figure.savefig(buffer, format="png", metadata={"Software": None})
        drawing.png = buffer.getvalue()


def draw_outline(axes: Axes, plane: np.ndarray, colour: str) -> None:
    """The edge of a bool plane. An empty or a full one has none."""
    if plane.any() and not plane.all():
        axes.contour(plane, [0.5], colors=colour, linewidths=0.9)
