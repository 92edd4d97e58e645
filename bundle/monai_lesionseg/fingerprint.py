"""Hashes that tell whether a stored result or a compiled network is still the right one."""

import hashlib
from collections.abc import Mapping
from types import CodeType, FunctionType, ModuleType
from typing import Any

import numpy as np
import torch
from torch import nn


def fingerprint(*values: object) -> str:
    """A hash of the values' settings and tensors. For networks and functions, it covers their code as well."""
    return hashlib.sha256(repr(_describe(values, set())).encode(errors="replace")).hexdigest()


def _describe(value: Any, seen: set[object]) -> object:
    match value:
        case None | int() | float() | str():
            return repr(value)
        case torch.Tensor():
            return value.shape, hashlib.sha256(value.detach().cpu().reshape(-1).view(torch.uint8).numpy()).digest()
        case list() | tuple() | np.ndarray():
            return [_describe(part, seen) for part in value]
        case Mapping():
            return _describe(list(value.items()), seen)
        case set() | frozenset():
            return sorted(map(repr, value))
        case CodeType():
            return value.co_code, value.co_names, _describe(value.co_consts, seen)
        case type() | FunctionType():
            return value.__qualname__, _describe(_code_of(value, seen), seen)
        case nn.Module():
            # Most of a module's attributes are empty tables of hooks, and a network has hundreds of modules.
            used = [(name, _describe(part, seen)) for name, part in vars(value).items() if not _is_empty_table(part)]
            return _describe(type(value), seen), used
    if isinstance(value, ModuleType) or not hasattr(value, "__dict__"):
        return repr(value).partition(" at 0x")[0]  # An address differs from run to run.
    settings = {name: part for name, part in vars(value).items() if not name.startswith("_")}
    return type(value).__qualname__, _describe(settings, seen)


def _is_empty_table(value: object) -> bool:
    return isinstance(value, dict | set) and not value


def _code_of(value: type | FunctionType, seen: set[object]) -> object:
    """A network class's methods, or a function's code with the globals that it uses. Torch's own is left out."""
    if value in seen or str(value.__module__).partition(".")[0] == "torch":
        return None
    seen.add(value)
    if isinstance(value, type):
        bases = [base for base in value.__mro__ if issubclass(base, nn.Module)]
        return [part for base in bases for part in vars(base).values() if isinstance(part, FunctionType)]
    names = value.__code__.co_names
    used = [value.__globals__.get(name) for name in names]
    used += [vars(module).get(name) for module in used if isinstance(module, ModuleType) for name in names]
    closure = [cell.cell_contents for cell in value.__closure__ or ()]
    plain = (FunctionType, bool, int, float, str, tuple)
    return value.__code__, value.__defaults__, [part for part in (*used, *closure) if isinstance(part, plain)]
