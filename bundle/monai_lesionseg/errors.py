"""The error that users are meant to read."""

from collections.abc import Iterator
from contextlib import contextmanager


class InputError(ValueError):
    """Something that the user gave cannot be used. The message names it, the cause and the way out."""


def root_cause(error: BaseException) -> BaseException:
    """Dig an error out of the wrappers that MONAI puts around whatever a transform or a config raises."""
    while not isinstance(error, InputError) and error.__cause__ is not None:
        error = error.__cause__
    return error


@contextmanager
def user_errors() -> Iterator[None]:
    """Raise a user's error as itself, whatever MONAI has wrapped it in."""
    try:
        yield
    except RuntimeError as error:
        if isinstance(cause := root_cause(error), InputError | OSError):
            raise cause from cause.__cause__
        raise


@contextmanager
def reading(name: object, kind: str) -> Iterator[None]:
    """Turn whatever a parser raises into an error that names the file."""
    try:
        yield
    except InputError:
        raise
    except Exception as error:
        cause = str(error).strip().splitlines()[-1:] or [type(error).__name__]
        raise InputError(f"{name}: cannot be read as {kind} ({cause[0].rstrip('.')}).") from error
