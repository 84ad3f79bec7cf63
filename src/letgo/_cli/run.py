"""letgo run: watches an unchanged Python program."""

import argparse
import os
import sys

from letgo._cli.job import add_job_options, watch
from letgo._model.errors import InputError


def configure(parser: argparse.ArgumentParser) -> None:
    parser.usage = "%(prog)s [options] (SCRIPT | -m MODULE) [ARGUMENT ...]"
    add_job_options(parser)
    parser.add_argument("-m", dest="module", nargs=argparse.REMAINDER, help="run a module, as `python -m` does")
    parser.add_argument("words", nargs=argparse.REMAINDER, metavar="SCRIPT", help="what follows it is its own")


def execute(args: argparse.Namespace) -> int:
    # argparse ends a remainder at `--`, which belongs to the program.
    words = args.words[args.words[:1] == ["--"] :] if args.module is None else ["-m", *args.module, *args.words]
    if words in ([], ["-m"]):
        raise InputError("name a script, or a module after -m (see `letgo run --help`)")
    if not words[0].startswith("-") and not os.path.exists(words[0]):
        hint = "; for a command that is not a Python file, use `letgo exec -- ...`" * (not words[0].endswith(".py"))
        raise InputError(f"no such file: {words[0]}{hint}")
    return watch([sys.executable, *_interpreter_options(), *words], args, inject=False)


def _interpreter_options() -> list[str]:
    """Those of `python -u -X dev -m letgo run`."""
    before = sys.orig_argv[1 : len(sys.orig_argv) - len(sys.argv) + 1]
    return before[:-2] if before[-2:] == ["-m", "letgo"] else []
