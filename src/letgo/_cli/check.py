"""letgo check: `check` from the shell."""

import argparse
import importlib
import os
import sys
import traceback
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from types import ModuleType
from typing import TextIO

from letgo._capture.backends.ledger.recording import start_ledger
from letgo._cli.output import add_output_options, emit_report, protect_inputs
from letgo._cli.shadowing import prefer_standard_library
from letgo._cli.target import EXPECTED, ProgramError, load_function
from letgo._formats.target import parse_target
from letgo._model.errors import InputError
from letgo._model.files import open, working_folder
from letgo._model.places import OWN_FOLDER
from letgo._model.units import parse_bytes
from letgo._session.check import check
from letgo._session.project import project_suppressions


def configure(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("target", metavar="FILE_OR_MODULE:FUNCTION", help="a function that takes no arguments")
    parser.add_argument("--calls", type=int, metavar="N", help="default: as many as fit in about 10 s and 1 GiB")
    parser.add_argument("--control", metavar="FUNCTION", help="report only the excess over this one, or FILE:FUNCTION")
    parser.add_argument("--max-bytes-per-call", metavar="SIZE", help="leaks within this, such as 64KiB, are notes")
    add_output_options(parser)


def execute(args: argparse.Namespace) -> int:
    allowance = None if args.max_bytes_per_call is None else parse_bytes(args.max_bytes_per_call)
    folder, suppressions = working_folder(), project_suppressions()  # the program may change directory
    start_ledger()  # before the import, which may start CUDA
    source, name = parse_target(args.target, EXPECTED)
    control = args.control and (args.control if ":" in args.control else f"{source}:{args.control}")
    with _own_stdout(alone=args.format != "text" and not args.output) as stream:
        try:
            function = load_function(args.target, folder)
            level = _blaming(load_function(control, folder), control) if control else None
            protect_inputs(args.output, _loaded_files())
            report = check(
                _blaming(function, args.target), args.calls, level, allowance, f"{name}()", suppressions=suppressions
            )
        except ProgramError as error:
            raise _shown(error) from None
        with suppress(Exception):  # it may be closed, or be anything
            sys.stdout.flush()
        with suppress(OSError):
            os.chdir(folder)
        prefer_standard_library()  # the report's format may need more imports
        return emit_report(report, args, stream)


def _loaded_files() -> Iterator[str]:
    files = (vars(module).get("__file__") for module in list(sys.modules.values()) if type(module) is ModuleType)
    return (file for file in files if type(file) is str)


def _blaming(function: Callable[[], object], name: str) -> Callable[[], object]:
    """Tell the function's exceptions from letgo's."""

    def call() -> object:
        try:
            result = function()
        except KeyboardInterrupt:
            raise
        except BaseException as error:
            raise ProgramError(name) from error
        return awaited(result) if hasattr(type(result), "cr_code") else None

    async def awaited(coroutine: object) -> None:
        try:
            await coroutine  # type: ignore[misc]
        except BaseException as error:
            import asyncio

            task = asyncio.current_task()
            if isinstance(error, KeyboardInterrupt) or (task and task.cancelling()):  # the runner cancels on Ctrl-C
                raise
            raise ProgramError(name) from error

    return call


def _shown(error: ProgramError) -> InputError:
    """Print the user's traceback, without letgo's frames, and give the line that goes after it."""
    cause = error.__cause__
    assert cause is not None
    frames = cause.__traceback__
    loaders = OWN_FOLDER, "<frozen importlib", importlib.__file__
    while frames and frames.tb_frame.f_code.co_filename.startswith(loaders):
        frames = frames.tb_next
    traceback.print_exception(type(cause), cause, frames)
    return InputError(f"{error} raised {type(cause).__name__}")


@contextmanager
def _own_stdout(alone: bool) -> Iterator[TextIO]:
    """Stdout, whatever the program makes of `sys.stdout`. If `alone`, the program's goes to stderr until it exits."""
    original = sys.stdout
    stream = open(os.dup(1) if original else os.devnull, "w", encoding=original.encoding if original else None)
    if alone:
        os.dup2(2, 1)
    try:
        yield stream
    finally:
        with suppress(BrokenPipeError):
            stream.close()
