"""`letgo bisect`."""

import argparse
import json
import sys

from letgo._cli.output import STATUS, add_output_options, emit, protect_inputs
from letgo._model.errors import InputError
from letgo._render.terminal import Progress, wants_colour
from letgo._versions.bisection import Bisector
from letgo._versions.history import Commits, History, Releases
from letgo._versions.overlay import scratch_folder
from letgo._versions.presentation import bisection_to_dict, bisection_to_text
from letgo._versions.workload import Workload


def configure(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("target", metavar="FILE:FUNCTION", help="the function to check, as for `letgo check`")
    where = parser.add_mutually_exclusive_group(required=True)
    where.add_argument("--package", metavar="NAME", help="search this package's releases")
    where.add_argument("--git", metavar="A..B", help="search these commits, A included")
    parser.add_argument("--from", dest="start", metavar="V", help="the first release")
    parser.add_argument("--to", dest="end", metavar="V", help="the last release")
    parser.add_argument("--every", action="store_true", help="check every version, to find leaks that came back")
    add_output_options(parser, ("text", "json"))


def execute(args: argparse.Namespace) -> int:
    if args.git is not None and (args.start or args.end):
        raise InputError("--from and --to go with --package; --git takes A..B")
    if args.git is None and not (args.start and args.end):
        raise InputError("--package needs both --from and --to")
    workload = Workload.parse(args.target)
    protect_inputs(args.output, [workload.source])
    with Progress() as progress, scratch_folder() as scratch:
        history: History = (
            Releases(args.package, args.start, args.end, progress)
            if args.git is None
            else Commits(args.git, workload, scratch)
        )
        bisection = Bisector(workload, history, progress, progress.log).run(args.every, with_text=args.format == "text")
    if args.format == "json":
        emit(json.dumps(bisection_to_dict(bisection), indent=2), args.output)
    else:
        emit(bisection_to_text(bisection, not args.output and wants_colour(sys.stdout)), args.output)
    return STATUS[bisection.verdict]
