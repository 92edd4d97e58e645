"""HTML from the templates beside this module. Every value is escaped."""

import functools
from typing import Any

import jinja2


def percent(ratio: float | None) -> str:
    """A ratio to a tenth of a percent; a trace of infection does not read as none."""
    if ratio is None:
        return "-"
    return "<0.1%" if 0 < ratio < 0.0005 else f"{ratio:.1%}"


def millilitres(volume: float | None) -> str:
    return "-" if volume is None else f"{volume:,.{1 if 0 < volume < 100 else 0}f}"


def whole(value: float | None) -> str:
    return "-" if value is None else f"{value:.0f}"


SIZES = {
    "voxels": ("voxels", whole),
    "ml": ("mL", millilitres),
    "area_pixels": ("pixels", whole),
    "area_fraction": ("share", percent),
    "area_mm2": ("mm2", millilitres),
}
"""The title and format of each size that a label can have."""


@functools.cache
def _environment() -> jinja2.Environment:
    environment = jinja2.Environment(
        loader=jinja2.PackageLoader("monai_lesionseg.reports"),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    environment.filters |= {"percent": percent, "ml": millilitres, "whole": whole}
    environment.globals["sizes"] = SIZES
    return environment


def render(template: str, **values: Any) -> bytes:
    return _environment().get_template(template).render(**values).encode(errors="replace")
