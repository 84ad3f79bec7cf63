"""letgo exec: watches any command and its children."""

import argparse

from letgo._cli.job import add_job_options, watch
from letgo._model.errors import InputError


def configure(parser: argparse.ArgumentParser) -> None:
    parser.usage = "%(prog)s [options] -- PROGRAM [ARGUMENT ...]"
    add_job_options(parser)
    parser.add_argument("words", nargs=argparse.REMAINDER, metavar="PROGRAM", help="what follows it is its own")


def execute(args: argparse.Namespace) -> int:
    words = args.words[args.words[:1] == ["--"] :]
    if not words:
        raise InputError("name a program, as in `letgo exec -- torchrun train.py`")
    return watch(words, args, inject=True)
