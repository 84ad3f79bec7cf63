"""What `run` and `exec` share: their options, the supervised command, and the report when it has ended."""

import argparse
import contextlib
import glob
import os
import shlex
import signal
import sys
from collections.abc import Iterator, Sequence
from dataclasses import replace

from letgo._capture.identity import this_process
from letgo._cli.inputs.finding import find_files
from letgo._cli.output import STATUS, add_output_options, emit_report
from letgo._cli.report import KINDS, report_on
from letgo._formats import capture_file, ledger
from letgo._launch.closing import Closing
from letgo._launch.environment import watching_environment
from letgo._launch.injection import injection_environment, injection_limits, name_ledgers
from letgo._launch.step_function import parse_step_function
from letgo._launch.supervisor import exit_as, supervise
from letgo._model.errors import InputError
from letgo._model.places import short_path
from letgo._model.report import Limit, Report
from letgo._pipeline.ranks import verdict_on_node
from letgo._render.terminal import printable
from letgo._session.guard import DEFAULT_BUDGET, parse_budget
from letgo._session.job.folder import ask_for_captures, new_job, remove_if_empty
from letgo._session.job.settings import DEFAULT_FOLDER, REQUEST_FILE, Settings
from letgo._session.project import project_suppressions
from letgo._session.shield import describe_fault

_REQUEST_SIGNALS = ("USR1", "USR2", "HUP", "QUIT", "URG", "WINCH")


def add_job_options(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("--check", action="store_true", help="turn status 0 into 1 for a leak, or 3 if inconclusive")
    add("--step", metavar="MODULE:FUNCTION", default="", help="each call is a step; default: each optimizer step")
    add("--folder", metavar="FOLDER", help=f"for the captures; default: a new one in {DEFAULT_FOLDER}/")
    add("--guard", action="store_true", help="keep cyclic garbage within the budget")
    add("--budget", metavar="SIZE", help="of the guard, on each device; default: 1GiB")
    add("--every", type=int, metavar="N", help="the guard collects only at every Nth step, on all ranks alike")
    add("--signal", default="none", metavar="NAME", help=f"asks for a capture, as `touch FOLDER/{REQUEST_FILE}` does")
    add("--max-pause", type=float, default=10.0, metavar="SECONDS", help="of the job, for a capture; default: 10")
    add_output_options(parser)


def watch(command: Sequence[str], args: argparse.Namespace, inject: bool) -> int:
    """With `inject`, programs that are not Python get the CUDA ledger."""
    if args.output and os.path.isfile(args.output) and os.path.realpath(args.output) in map(os.path.realpath, command):
        raise InputError(f"--output would overwrite {short_path(args.output)}, which the command names")
    settings = _settings(args)
    closing = Closing(settings.folder, settings.job)
    settings = replace(settings, inbox=closing.address)
    env = {**os.environ, **watching_environment(settings)}
    if inject and (injection := injection_environment(settings.ledger_folder)):
        env |= injection
        with contextlib.suppress(OSError):  # the ledger warns if it cannot write
            os.mkdir(settings.ledger_folder)
    try:
        with _request_file(settings.folder, is_own=not args.folder):
            status = supervise(command, env, settings.signal, lambda: ask_for_captures(settings.folder))
    except InputError:
        closing.close()
        with contextlib.suppress(OSError):
            os.rmdir(settings.ledger_folder)
        if not args.folder:
            remove_if_empty(settings.folder)
        raise
    checked = report_on_job(settings, closing, status, injection_limits() if inject else (), args)
    return exit_as(checked if args.check and status == 0 else status)


def report_on_job(
    settings: Settings, closing: Closing, status: int, limits: tuple[Limit, ...], args: argparse.Namespace
) -> int:
    """Returns the verdict's exit status."""
    checked = STATUS["inconclusive"]
    try:
        report = _report(settings, closing, status, limits)
        checked = STATUS[verdict_on_node(report, this_process())]
        emit_report(report, args, sys.stderr)
        if args.format == "text" or args.output:
            _say(f"{report.verdict}; the captures are in {short_path(settings.folder)}")
    except InputError as error:
        _say(str(error))
    except KeyboardInterrupt:
        pass
    except Exception as error:  # the status is the program's, whatever happens here
        _say(f"a fault in letgo ({describe_fault(error)}); try `letgo report {short_path(settings.folder)}`")
    return checked


def _settings(args: argparse.Namespace) -> Settings:
    project_suppressions()  # a mistake there should not wait for the end of the job
    if args.step:
        parse_step_function(args.step)
    guarded = args.guard or args.budget is not None or args.every is not None
    budget = parse_budget(DEFAULT_BUDGET if args.budget is None else args.budget, args.every) if guarded else 0
    name = args.signal.upper().removeprefix("SIG")
    if name not in (*_REQUEST_SIGNALS, "NONE"):
        raise InputError(f"--signal takes {', '.join(_REQUEST_SIGNALS)} or none, not {args.signal!r}")
    if not 0 <= args.max_pause <= 86_400:
        raise InputError(f"--max-pause takes seconds, from 0 to a day, not {args.max_pause}")
    number = 0 if name == "NONE" else int(getattr(signal, f"SIG{name}"))
    settings = replace(new_job(args.folder), supervisor=os.getpid(), step=args.step, signal=number)
    return replace(settings, guard=budget, guard_every=args.every or 0, max_pause=args.max_pause)


@contextlib.contextmanager
def _request_file(folder: str, is_own: bool) -> Iterator[None]:
    """A folder of letgo's naming has the file while the job runs, so that `touch letgo-captures/*/capture-now` works.

    In any other, making it would be a request to the nodes that started earlier.
    """
    path = os.path.join(folder, REQUEST_FILE)
    if is_own:
        ask_for_captures(folder)
    with contextlib.suppress(OSError):
        if os.tcgetpgrp(2) == os.getpgrp():  # someone is at the terminal
            _say(f"for a capture at any time: touch {shlex.quote(short_path(path))}")
    try:
        yield
    finally:
        if is_own:
            with contextlib.suppress(OSError):
                os.unlink(path)


def _report(settings: Settings, closing: Closing, status: int, limits: tuple[Limit, ...]) -> Report:
    folder = settings.folder
    unwritten = closing.write(status, limits)
    name_ledgers(settings.ledger_folder)
    # Other runs, and the other nodes of this one, may share the folder.
    paths = _files(folder, f"{settings.job}-*{capture_file.SUFFIX}") + _files(
        settings.ledger_folder, f"*{ledger.SUFFIX}"
    )
    return report_on(find_files(paths, KINDS), frozenset(), whole_job=True, unwritten=unwritten)


def _files(folder: str, pattern: str) -> list[str]:
    return sorted(glob.glob(os.path.join(glob.escape(folder), pattern)))


def _say(text: str) -> None:
    with contextlib.suppress(OSError):
        if sys.stderr:
            print(f"letgo: {printable(text)}", file=sys.stderr, flush=True)
