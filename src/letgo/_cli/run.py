"""letgo run: watches an unchanged Python program."""

import argparse
import os
import sys

from letgo._cli.job import add_job_options, watch
from letgo._model.errors import InputError

_PYTHON_FLAGS, _DEAF_FLAGS = "bBdiOPqRsuvx", "EIS"  # the latter ignore the way in which letgo is started


def configure(parser: argparse.ArgumentParser) -> None:
    add_job_options(parser)
    add_program(parser)


def execute(args: argparse.Namespace) -> int:
    return watch(python_command(args, "run"), args, inject=False)


def add_program(parser: argparse.ArgumentParser) -> None:
    parser.usage = "%(prog)s [options] [PYTHON OPTION ...] (SCRIPT | -m MODULE | -c CODE) [ARGUMENT ...]"
    parser.add_argument("-m", dest="module", nargs=argparse.REMAINDER, help="run a module, as `python -m` does")
    parser.add_argument("-c", dest="code", nargs=argparse.REMAINDER, help="run a string, as `python -c` does")
    for flag in _PYTHON_FLAGS + _DEAF_FLAGS:
        parser.add_argument(f"-{flag}", dest="python", action="append_const", const=f"-{flag}", help=argparse.SUPPRESS)
    for option in "-W", "-X":
        parser.add_argument(option, dest="python", action="append", type=option.__add__, help=argparse.SUPPRESS)
    parser.add_argument("words", nargs=argparse.REMAINDER, metavar="SCRIPT", help="what follows it is its own")


def python_command(args: argparse.Namespace, command: str) -> list[str]:
    # argparse ends a remainder at `--`, which belongs to the program.
    words = args.words[args.words[:1] == ["--"] :]
    for option, rest in ("-m", args.module), ("-c", args.code):
        words = words if rest is None else [option, *rest, *args.words]
    options = args.python or []
    if deaf := [option for option in options if option[1] in _DEAF_FLAGS]:
        raise InputError(f"cannot watch Python with {deaf[0]}: letgo starts through PYTHONPATH and the site module")
    if words in ([], ["-m"], ["-c"]):
        raise InputError(f"name a script, or a module after -m (see `letgo {command} --help`)")
    if not words[0].startswith("-") and not os.path.exists(words[0]):
        hint = "; for a command that is not a Python file, use `letgo exec -- ...`" * (not words[0].endswith(".py"))
        raise InputError(f"no such file: {words[0]}{hint * (command == 'run')}")
    return [sys.executable, *_interpreter_options(), *options, *words]


def _interpreter_options() -> list[str]:
    """Those of `python -u -X dev -m letgo run`."""
    before = sys.orig_argv[1 : len(sys.orig_argv) - len(sys.argv) + 1]
    return before[:-2] if before[-2:] == ["-m", "letgo"] else []
