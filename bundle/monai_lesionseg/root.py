"""Where the shipped configs and weights are."""

from pathlib import Path

_PACKAGE = Path(__file__).resolve().parent
ROOT = _PACKAGE if (_PACKAGE / "configs").is_dir() else _PACKAGE.parents[1]
"""The root bundle: inside an installed package, or the checkout."""
