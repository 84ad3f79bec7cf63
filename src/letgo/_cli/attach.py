"""letgo attach: reports on a Python process that is already running."""

import argparse
import contextlib
import time
from dataclasses import replace

from letgo._cli.inputs.captures import CAPTURES
from letgo._cli.output import add_output_options, emit_report
from letgo._cli.report import report_on
from letgo._launch.attach.client import visit
from letgo._launch.attach.debuggers import DEBUGGERS
from letgo._launch.attach.exchange import Request
from letgo._launch.attach.target import Target
from letgo._launch.step_function import parse_step_function
from letgo._model.errors import InputError
from letgo._render.limits import unwatched_children
from letgo._render.terminal import Progress

_DAY = 86_400


def configure(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("pid", type=int, metavar="PID")
    add("--for", dest="seconds", type=float, metavar="SECONDS", help="also watch for what grows, and find its line")
    add("--step", metavar="MODULE:FUNCTION", default="", help="with --for, each call is a step")
    add("--max-pause", type=float, default=10.0, metavar="SECONDS", help="of the process, for a capture; default: 10")
    add("--timeout", type=float, default=30.0, metavar="SECONDS", help="for the process to answer; default: 30")
    add("--debugger", choices=DEBUGGERS, help="default: none on Python 3.14, otherwise the first that is installed")
    add_output_options(parser)


def execute(args: argparse.Namespace) -> int:
    request, began = _request(args), time.monotonic()
    with contextlib.closing(Target(args.pid)) as target, Progress() as progress:

        def show() -> None:
            spent = f", {time.monotonic() - began:.0f} of {request.seconds:g} s" if request.seconds else ""
            progress(f"reading process {args.pid}{spent}")

        with visit(target, request, args.debugger, args.timeout, show) as captures:
            progress.clear()
            report = report_on({CAPTURES: captures}, frozenset(), whole_job=False)
        limits = (*report.limits, *unwatched_children(target.python_children()))
    subject = f"{report.subject} of process {args.pid}" if report.steps else f"process {args.pid}"
    return emit_report(replace(report, subject=subject, limits=limits), args)


def _request(args: argparse.Namespace) -> Request:
    for option, seconds in ("--for", args.seconds), ("--timeout", args.timeout):
        if seconds is not None and not 0 < seconds <= 7 * _DAY:
            raise InputError(f"{option} takes seconds, above 0 and up to a week, not {seconds:g}")
    if not 0 <= args.max_pause <= _DAY:
        raise InputError(f"--max-pause takes seconds, from 0 to a day, not {args.max_pause:g}")
    if args.step:
        parse_step_function(args.step)
        if not args.seconds:
            raise InputError("--step needs --for, the time for which to watch")
    return Request(args.seconds or 0.0, args.step, args.max_pause)
