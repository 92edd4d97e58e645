"""Overrides from the command line, where a misspelled id is an error. MONAI's own would pass in silence."""

import ast
import contextlib
import difflib
import inspect
import json
from collections.abc import Collection
from pydoc import locate
from typing import Any

from monai.bundle import ConfigComponent, ConfigParser

from monai_lesionseg.errors import InputError


def override(parser: ConfigParser, setting: str) -> None:
    """Apply ``ID=VALUE``, with a JSON or Python value, or plain text."""
    key, equals, text = setting.partition("=")
    parent, _, name = key.replace("::", "#").rpartition("#")
    component = parser.get(parent) if parent else None
    is_argument = isinstance(component, dict) and name in _arguments_of(component)
    if not equals or not key or not (key in parser or is_argument):
        close = difflib.get_close_matches(key, list(parser.get()), n=1)
        hint = f"Did you mean {close[0]}?" if close and equals else "Write ID=VALUE, with an id of the config."
        raise InputError(f"{setting!r}: there is no such setting. {hint}")
    parser[key] = _value_of(text)


def _value_of(text: str) -> Any:
    """``monai.bundle`` takes Python's spelling, so users write ``False`` here too. As text, it would be true."""
    for parse in (json.loads, ast.literal_eval):
        with contextlib.suppress(ValueError, SyntaxError):
            return parse(text)
    return text


def _arguments_of(component: dict[str, Any]) -> Collection[str]:
    """What a component takes, which its config need not list."""
    target = locate(ConfigComponent(component).resolve_module_name() or "") if "_target_" in component else None
    return inspect.signature(target).parameters if callable(target) else ()
