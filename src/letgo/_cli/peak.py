"""letgo peak: what a program's peak is made of, and the edits that lower it."""

import argparse
import contextlib
import glob
import os
import sys
import tempfile
from collections.abc import Iterator, Sequence
from dataclasses import replace

from letgo._capture.identity import this_process
from letgo._cli.inputs.peaks import PEAKS
from letgo._cli.inputs.snapshots import SNAPSHOTS
from letgo._cli.output import STATUS, add_output_options, emit_report, protect_inputs
from letgo._cli.report import report_on
from letgo._cli.run import add_program, python_command
from letgo._launch.peak import PeakSettings
from letgo._launch.step_function import parse_step_function
from letgo._launch.supervisor import exit_as, supervise
from letgo._model.errors import InputError
from letgo._model.report import Report
from letgo._pipeline.ranks import verdict_on_node
from letgo._render import peak_limits
from letgo._render.terminal import printable
from letgo._session.peak import parse_limit
from letgo._session.project import project_suppressions


def configure(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("--limit", metavar="SIZE", help="turn status 0 into 1 if a device's peak is higher")
    add("--steps", type=int, metavar="N", help="end the program after so many steps")
    add("--step", metavar="MODULE:FUNCTION", default="", help="each call is a step; default: each optimizer step")
    add("--folder", metavar="FOLDER", help="keep each process's record here, for `letgo report`")
    add_output_options(parser)
    add_program(parser)


def execute(args: argparse.Namespace) -> int:
    command, limit = python_command(args, "peak"), parse_limit(args.limit)
    if args.words and args.words[0].endswith(SNAPSHOTS.suffixes):
        raise InputError(f"{args.words[0]} is no program; `letgo report` gives a snapshot's peak by allocating line")
    protect_inputs(args.output, filter(os.path.isfile, command))
    project_suppressions()  # a mistake there should not wait for the end of the job
    if args.steps is not None and args.steps < 1:
        raise InputError(f"--steps takes a number from 1 up, not {args.steps}")
    if args.step:
        parse_step_function(args.step)
    with _folder(args.folder) as folder:
        settings = PeakSettings(folder, os.urandom(4).hex(), limit, args.steps or 0, args.step)
        status = supervise(command, {**os.environ, **settings.environment()}, 0, lambda: None)
        checked = STATUS["inconclusive"]
        try:
            report = report_of(settings, status)
            checked = STATUS[verdict_on_node(report, this_process())]
            emit_report(report, args, sys.stderr)
        except InputError as error:  # the status is still the program's
            print(f"letgo: {printable(str(error))}", file=sys.stderr)
    return exit_as(checked if limit is not None and status == 0 else status)


def report_of(settings: PeakSettings, status: int) -> Report:
    """On a command that was run with `settings.environment()`, and has ended with this status."""
    paths: Sequence[str] = sorted(glob.glob(os.path.join(glob.escape(settings.folder), f"{settings.job}-*.peak")))
    if not paths:
        return Report(limits=(peak_limits.no_record(status),), about_peak=True)
    report = report_on({PEAKS: paths}, frozenset(), whole_job=True)
    if status and all(finding.kind != "oom" for finding in report.findings):
        report = replace(report, limits=(*report.limits, peak_limits.failed(status)))
    return report


@contextlib.contextmanager
def _folder(chosen: str | None) -> Iterator[str]:
    if chosen is None:
        with tempfile.TemporaryDirectory(prefix="letgo-peak-", ignore_cleanup_errors=True) as folder:
            yield folder
        return
    try:
        os.makedirs(chosen, exist_ok=True)
    except OSError as error:
        cause = "it is a file" if isinstance(error, FileExistsError) else error.strerror
        raise InputError(f"cannot keep records in {chosen}: {cause}") from None
    yield os.path.abspath(chosen)
