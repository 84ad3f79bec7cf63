"""`letgo lint`: finds leak patterns in source."""

import argparse
import gc
import json
import sys

from letgo._capture.process import collector_off
from letgo._cli.output import add_output_options, emit, protect_inputs
from letgo._lint.diagnostics import UNREADABLE, Unreadable
from letgo._lint.discovery import find_files
from letgo._lint.linter import lint_file, unreadable
from letgo._lint.listing import as_json, as_sarif, as_text
from letgo._render.terminal import Progress, wants_colour


def configure(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("paths", metavar="PATH", nargs="+", help="a Python file, a notebook, or a folder of them")
    parser.add_argument("--fix", action="store_true", help="rewrite the files where the fix is certain")
    add_output_options(parser, ("text", "json", "sarif"))


def execute(args: argparse.Namespace) -> int:
    selection = find_files(args.paths)
    protect_inputs(args.output, selection.files)
    found = [
        unreadable(error.filename, Unreadable(f"cannot list the folder: {error.strerror}"))
        for error in selection.locked
    ]
    fixed = 0
    # Left to itself, the collector walks each syntax tree many times while it is built.
    with Progress() as progress, collector_off():
        for number, (path, config) in enumerate(selection.files.items(), 1):
            progress(f"{number} of {len(selection.files)} files")
            outcome = lint_file(path, config.rules, args.fix)
            found += outcome.diagnostics
            fixed += outcome.fixed
            gc.collect(0)
    found.sort()
    if args.format == "text":
        colour = not args.output and wants_colour(sys.stdout)
        emit(as_text(found, len(selection.files), selection.excluded, fixed, colour), args.output)
    else:
        emit(json.dumps((as_json if args.format == "json" else as_sarif)(found), indent=2), args.output)
    if any(diagnostic.rule != UNREADABLE for diagnostic in found):
        return 1
    return 2 if found else 0
