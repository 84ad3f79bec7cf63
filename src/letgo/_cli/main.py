"""Parses the command line, runs one command, and turns its outcome into an exit status."""

import argparse
import importlib
import os
import sys
import traceback
from collections.abc import Sequence
from typing import NoReturn

from letgo._model.errors import InputError
from letgo._model.version import __version__
from letgo._render.terminal import printable

# Each is a module of this package with `configure(parser)` and `execute(args) -> status`. Only the chosen one is
# imported, since some of them run inside the user's process.
COMMANDS = {
    "check": "call a function repeatedly, and explain what it leaves behind",
    "run": "watch an unchanged Python program",
    "exec": "watch any command and its children",
    "attach": "show what a running Python process holds, and what grows in it",
    "peak": "show what a program's peak is made of, and the edits that lower it",
    "fix": "write the edits that free memory, and prove them by running the program",
    "report": "read captures, folders of them, and PyTorch memory snapshots",
    "lint": "find leak patterns in source",
    "bisect": "find the release or commit where a leak came or went",
    "prove": "show that a regression test fails on the old code",
}
USAGE, FAULT, INTERRUPTED = 2, 4, 130


class _Parser(argparse.ArgumentParser):
    def error(self, message: str) -> NoReturn:
        raise InputError(f"{message} (see `{self.prog} --help`)")


def main(argv: Sequence[str] | None = None) -> int:
    words = list(sys.argv[1:] if argv is None else argv)
    os.environ.pop("LETGO_WATCH", None)  # each command starts its own kind of watching in what it runs
    try:
        args = _parser(words[0] if words else "").parse_args(words)
        from letgo._cli.output import chosen_format  # after --help and --version, which need none of it

        args.format = chosen_format(args)
        return int(args.execute(args))
    except InputError as error:
        print(f"letgo: {printable(str(error))}", file=sys.stderr)
        return USAGE
    except KeyboardInterrupt:
        return INTERRUPTED
    except Exception:
        traceback.print_exc()
        print("letgo: this is a fault in letgo, not in your program; please report it", file=sys.stderr)
        return FAULT


def _parser(chosen: str) -> argparse.ArgumentParser:
    parser = _Parser(prog="letgo", description="Find what keeps GPU and tensor memory alive.", allow_abbrev=False)
    parser.add_argument("--version", action="version", version=f"letgo {__version__}")
    commands = parser.add_subparsers(metavar="COMMAND", required=True)
    for name, summary in COMMANDS.items():
        command = commands.add_parser(name, help=summary, description=summary, allow_abbrev=False)
        if name == chosen:
            module = importlib.import_module(f"letgo._cli.{name}")
            module.configure(command)
            command.set_defaults(execute=module.execute)
    return parser
