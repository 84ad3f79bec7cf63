"""letgo check: `check` from the shell."""

import argparse
import os
import sys
import traceback
from collections.abc import Callable, Iterator
from contextlib import contextmanager

from letgo._capture.backends.ledger.recording import start_ledger
from letgo._capture.labels import OWN_FOLDER
from letgo._cli.output import add_output_options, emit_report
from letgo._cli.target import ProgramError, load_function
from letgo._model.errors import InputError
from letgo._model.units import parse_bytes
from letgo._watch.check import check


def configure(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("target", metavar="FILE_OR_MODULE:FUNCTION", help="a function that takes no arguments")
    parser.add_argument("--calls", type=int, metavar="N", help="default: as many as fit in about 10 s and 1 GiB")
    parser.add_argument("--control", metavar="FUNCTION", help="report only the excess over this one, or FILE:FUNCTION")
    parser.add_argument("--max-bytes-per-call", metavar="SIZE", help="leaks within this, such as 64KiB, are notes")
    add_output_options(parser)


def execute(args: argparse.Namespace) -> int:
    allowance = None if args.max_bytes_per_call is None else parse_bytes(args.max_bytes_per_call)
    start_ledger()  # before the import, which may start CUDA
    try:
        with _stdout_kept_clean(args.format != "text" and not args.output):
            control = args.control and (
                args.control if ":" in args.control else f"{args.target.rpartition(':')[0]}:{args.control}"
            )
            function = load_function(args.target)
            level = _blaming(load_function(control), control) if control else None
            name = f"{args.target.rpartition(':')[2].removesuffix('()')}()"
            report = check(_blaming(function, args.target), args.calls, level, allowance, name)
    except ProgramError as error:
        raise _shown(error) from None
    return emit_report(report, args)


def _blaming(function: Callable[[], object], name: str) -> Callable[[], object]:
    """Tell the function's exceptions from letgo's."""

    def call() -> object:
        try:
            result = function()
        except (Exception, SystemExit) as error:
            raise ProgramError(name) from error
        return awaited(result) if hasattr(type(result), "cr_code") else None

    async def awaited(coroutine: object) -> None:
        try:
            await coroutine  # type: ignore[misc]
        except (Exception, SystemExit) as error:
            raise ProgramError(name) from error

    return call


def _shown(error: ProgramError) -> InputError:
    """Print the user's traceback, without letgo's frames, and give the line that goes after it."""
    cause = error.__cause__
    assert cause is not None
    frames = cause.__traceback__
    while frames and (
        frames.tb_frame.f_code.co_filename.startswith(OWN_FOLDER) or "importlib" in frames.tb_frame.f_code.co_filename
    ):
        frames = frames.tb_next
    traceback.print_exception(type(cause), cause, frames)
    return InputError(f"{error} raised {type(cause).__name__}")


@contextmanager
def _stdout_kept_clean(wanted: bool) -> Iterator[None]:
    """What the function prints goes to stderr, where stdout is to be JSON or HTML."""
    if not wanted:
        yield
        return
    sys.stdout.flush()
    saved = os.dup(1)
    os.dup2(2, 1)
    try:
        yield
    finally:
        sys.stdout.flush()
        os.dup2(saved, 1)
        os.close(saved)
