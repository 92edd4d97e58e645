"""The ``lesionseg`` command: arguments in, one call, an exit code out."""

import contextlib
import io
import logging
import os
import sys
from collections.abc import Sequence
from typing import NoReturn

from monai_lesionseg.cli import interrupts
from monai_lesionseg.cli.arguments import build_parser
from monai_lesionseg.cli.commands import load
from monai_lesionseg.cli.process import exit_at_once
from monai_lesionseg.errors import InputError


def run() -> NoReturn:
    """Run the process's own command, and end the process."""
    exit_at_once(main())


def main(argv: Sequence[str] | None = None) -> int:
    """Give 0 if all is done, 1 if some case failed, and 2 for wrong usage.

    Without ``argv``, this is the process's own command, and it tunes the process for speed.
    """
    options = vars(build_parser().parse_args(argv))
    if isinstance(sys.stdout, io.TextIOWrapper):  # A case may have a name that the terminal cannot show.
        sys.stdout.reconfigure(errors="backslashreplace")
    logging.basicConfig(format="%(message)s")
    logging.getLogger("monai_lesionseg").setLevel(logging.INFO)
    try:
        with interrupts.sure_interrupts() if argv is None else contextlib.nullcontext():
            outcome = load(options.pop("command"), options, owns_process=argv is None)(**options)
    except (InputError, OSError) as error:
        print(f"lesionseg: {error}", file=sys.stderr)
        return 2 if isinstance(error, InputError) else 1
    except KeyboardInterrupt:
        print(interrupts.MESSAGE, file=sys.stderr)
        return interrupts.EXIT_CODE
    if os.environ.get("RANK", "0") == "0":  # Under torchrun, every process has the whole outcome.
        print(outcome)
    return 0 if getattr(outcome, "ok", True) else 1
