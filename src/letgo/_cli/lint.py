"""`letgo lint`: finds leak patterns in source."""

import argparse
import gc
import json
import sys

from letgo._capture.process import collector_off
from letgo._cli.output import add_output_options, emit, emit_diff, protect_inputs
from letgo._edits.sources import Unreadable
from letgo._lint.diagnostics import UNREADABLE
from letgo._lint.discovery import find_files
from letgo._lint.linter import lint_file, unreadable
from letgo._lint.listing import as_json, as_sarif, as_text
from letgo._render.terminal import Progress, wants_colour


def configure(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("paths", metavar="PATH", nargs="+", help="a Python file, a notebook, or a folder of them")
    mending = parser.add_mutually_exclusive_group()
    mending.add_argument("--fix", action="store_true", help="rewrite the files where the fix is certain")
    mending.add_argument("--diff", action="store_true", help="print what --fix would change; the list goes to stderr")
    add_output_options(parser, ("text", "json", "sarif"))


def execute(args: argparse.Namespace) -> int:
    selection = find_files(args.paths)
    protect_inputs(args.output, selection.files)
    found = [
        unreadable(error.filename, Unreadable(f"cannot list the folder: {error.strerror}"))
        for error in selection.locked
    ]
    fixed, diff = 0, b""
    # Left to itself, the collector walks each syntax tree many times while it is built.
    with Progress() as progress, collector_off():
        for number, (path, config) in enumerate(selection.files.items(), 1):
            progress(f"{number} of {len(selection.files)} files")
            outcome = lint_file(path, config.rules, args.fix, args.diff)
            found += outcome.diagnostics
            fixed += outcome.fixed
            diff += outcome.diff
            gc.collect(0)
    found.sort()
    emit_diff(diff)
    stream = sys.stderr if args.diff else sys.stdout
    if args.format == "text":
        colour = not args.output and wants_colour(stream)
        emit(as_text(found, len(selection.files), selection.excluded, fixed, colour), args.output, stream)
    else:
        emit(json.dumps((as_json if args.format == "json" else as_sarif)(found), indent=2), args.output, stream)
    if any(diagnostic.rule != UNREADABLE for diagnostic in found):
        return 1
    return 2 if found else 0
