"""HTML from the templates beside this module, and the way that figures are written. Every value is escaped."""

import functools
import re
from collections.abc import Callable, Mapping, Sequence
from datetime import datetime
from pathlib import Path
from typing import Any

import jinja2
from markupsafe import Markup

type Format = Callable[[Any], str]

CT_SEVERITY = "CT severity score (five lobes, out of 25)"
ZONE_SEVERITY = "Zone severity score (thirds of each lung's height, out of 24)"
"""The two scores are easily confused, so they are named in full wherever a person reads them."""

_TEMPLATES = Path(__file__).with_name("templates")


def percent(ratio: float | None) -> str:
    """A ratio to a tenth of a percent; a trace of infection does not read as none."""
    if ratio is None:
        return "-"
    return "<0.1%" if 0 < ratio < 0.0005 else f"{ratio:.1%}"


def points(difference: float | None) -> str:
    """The difference of two ratios in percentage points."""
    return "-" if difference is None else f"{100 * difference:z.1f} points"


def millilitres(volume: float | None) -> str:
    if volume is None:
        return "-"
    return "<0.1" if 0 < volume < 0.05 else f"{volume:z,.{1 if 0 < abs(volume) < 100 else 0}f}"


def whole(value: float | None) -> str:
    return "-" if value is None else f"{value:z.0f}"


def signed(form: Format) -> Format:
    """The same format with a plus before a rise, unless it rounds to nothing."""
    return lambda value: f"+{text}" if re.search("[1-9]", text := form(value)) and value > 0 else text


def lookup(figures: Any, path: str | Sequence[str]) -> Any:
    """The value at a path of keys, such as ``left.infection_ratio``, or None if a report does not have it."""
    for key in path.split(".") if isinstance(path, str) else path:
        figures = figures.get(key) if isinstance(figures, Mapping) else None
    return figures


SIZES: dict[str, tuple[str, Format]] = {
    "voxels": ("voxels", whole),
    "ml": ("mL", millilitres),
    "area_pixels": ("pixels", whole),
    "area_fraction": ("share", percent),
    "area_mm2": ("mm2", millilitres),
}
"""The title and format of each size that a label can have."""


def render(template: str, **values: Any) -> bytes:
    parts = _environment().get_template(template).generate(made=datetime.now().astimezone(), **values)
    return b"".join(part.encode(errors="replace") for part in parts)


@functools.cache
def _inline(*names: str) -> Markup:
    """Styles or scripts as one text. Scripts that import each other become one module, so their imports go."""
    text = "".join((_TEMPLATES / name).read_text(encoding="utf-8") for name in names)
    return Markup(re.sub(r"^import [^;]*;\n", "", text, flags=re.MULTILINE))


@functools.cache
def _environment() -> jinja2.Environment:
    environment = jinja2.Environment(
        loader=jinja2.FileSystemLoader(_TEMPLATES),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    environment.filters |= {"percent": percent, "ml": millilitres, "percent_length": lambda share: f"{share or 0:.2%}"}
    environment.globals["inline"] = _inline
    return environment
