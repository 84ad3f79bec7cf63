"""letgo fix: writes the edits that free memory, and proves them by running the program."""

import argparse
import contextlib
import importlib.util
import json
import os
import re
import signal
import sys
from collections.abc import Iterator, Sequence
from dataclasses import replace
from pathlib import Path

from letgo._cli.output import STATUS, add_output_options, emit, emit_diff, protect_inputs
from letgo._cli.run import add_program, python_command
from letgo._edits.changes import Change, check_writable, save
from letgo._edits.sources import Unreadable
from letgo._fix.outcome import Outcome
from letgo._fix.presentation import diff_of, outcome_to_dict, outcome_to_text
from letgo._fix.project import Project, project_root
from letgo._fix.regression import prove_test, regression_test
from letgo._fix.sandbox.keeper import SAFE_KINDS, UNFENCED, Sandbox
from letgo._fix.sandbox.plan import NoSandbox
from letgo._fix.search import Search
from letgo._fix.subjects import Runner, Subject
from letgo._formats.atomic import write_atomically
from letgo._formats.target import parse_target
from letgo._launch.step_function import parse_step_function
from letgo._model.errors import InputError
from letgo._model.places import short_path
from letgo._render.terminal import Progress, printable, wants_colour
from letgo._session.project import project_suppressions
from letgo._versions.overlay import scratch_folder

_ENDINGS = {signal.SIGINT, signal.SIGTERM, signal.SIGHUP}


def configure(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("--apply", action="store_true", help="write the verified edits to your files")
    add("--test", metavar="FILE", help="write a regression test that fails without the edits")
    add("--steps", type=int, metavar="N", help="end each run after so many steps, or calls of a function")
    add("--step", metavar="MODULE:FUNCTION", default="", help="each call is a step; default: each optimizer step")
    add("--ignore", metavar="REGEX", action="append", default=[], help="lines of output, or files, that may change")
    add("--network", action="store_true", help="let the runs use the network")
    add("--unfenced", action="store_true", help="with no sandbox at hand, run in a copy of the project all the same")
    add_output_options(parser, ("text", "json"))
    add_program(parser)
    parser.usage = "%(prog)s [options] ((SCRIPT | -m MODULE) [ARGUMENT ...] | FILE_OR_MODULE:FUNCTION)"


def execute(args: argparse.Namespace) -> int:
    subject, test = _subject(args), _test_path(args.test)
    protect_inputs(args.output, [*filter(os.path.isfile, subject.words), subject.words[0].rpartition(":")[0] or "."])
    project_suppressions()  # a mistake there should not wait for the first run
    project = Project(project_root(), is_whole=subject.is_function or not subject.steps)
    with _ending_tidily(), scratch_folder() as folder, Progress() as progress:
        sandbox = Sandbox(folder, project.root, args.network, (*SAFE_KINDS, *[UNFENCED] * args.unfenced))
        fate = "to their copy of the project" if args.unfenced else "to disk"
        progress.log(f"the program will run several times; what those runs write {fate} is thrown away")
        runner = Runner(subject, sandbox)
        try:
            outcome = Search(runner, project, progress).outcome()
            outcome, text = _with_test(outcome, test, runner.subject, sandbox, progress) if test else (outcome, "")
        except NoSandbox as refusal:
            advice = "--unfenced runs it in a copy of the project, from which it can still write elsewhere"
            doubt = f"this machine allows no sandbox ({refusal})" + f"; {advice}" * (not args.unfenced)
            outcome, text = Outcome(doubt=doubt), ""
    protect_inputs(args.output, (change.path for change in outcome.changes))
    try:
        with _uninterrupted():
            if args.apply and outcome.own_changes:
                _apply(outcome.own_changes)
                outcome = replace(outcome, is_applied=True)
            if test and text:
                write_atomically(test, text.encode())
    finally:  # the edits took long to prove
        _show(outcome, args)
    return STATUS["inconclusive" if test and outcome.kept and not text else outcome.verdict]


def _subject(args: argparse.Namespace) -> Subject:
    if args.steps is not None and args.steps < 1:
        raise InputError(f"--steps takes a number from 1 up, not {args.steps}")
    if args.step:
        parse_step_function(args.step)
    try:
        ignored = [re.compile(pattern) for pattern in args.ignore]
    except re.error as error:
        raise InputError(f"--ignore takes a regular expression, not {error.pattern!r}: {error}") from None
    first = "".join(args.words[:1]) if args.module is None and args.code is None else ""
    if ":" not in first or os.path.exists(first):
        return Subject(python_command(args, "fix")[1:], False, args.steps or 0, args.step, ignored)
    source, _ = parse_target(first, "expected a script, or FILE:FUNCTION")
    if args.words[1:] or args.step:
        raise InputError(f"{first} is a function, which takes no arguments and no --step; letgo's options go before it")
    if source.endswith(".py") and not os.path.isfile(source):
        raise InputError(f"no such file: {source}")
    return Subject([first], True, args.steps or 0, "", ignored)


def _test_path(given: str | None) -> Path | None:
    if given is None:
        return None
    path = Path(given).resolve()
    if os.path.lexists(given):
        raise InputError(f"--test would overwrite {given}")
    if path.suffix != ".py" or not path.parent.is_dir():
        raise InputError(f"--test takes a new .py file in a folder that exists, not {given}")
    if importlib.util.find_spec("pytest") is None:
        raise InputError("--test runs pytest, which this Python does not have")
    return path


def _with_test(
    outcome: Outcome, path: Path, subject: Subject, sandbox: Sandbox, progress: Progress
) -> tuple[Outcome, str]:
    if not outcome.kept:
        return replace(outcome, notes=[*outcome.notes, "No test was written, since no edit was kept."]), ""
    own = [edit for edit in outcome.kept if any(edit.file == change.path for change in outcome.own_changes)]
    text = regression_test(path, subject, replace(outcome, kept=own or outcome.kept))
    changes = outcome.own_changes or outcome.changes
    verdict, reason, _ = prove_test(path, text, changes, sandbox, lambda: progress("proving the test")).conclusion()
    note = f"Wrote {short_path(str(path))}, which fails without the edits and passes with them."
    note = note if verdict == "pass" else f"No test was written: {reason}."
    return replace(outcome, notes=[*outcome.notes, note]), text * (verdict == "pass")


def _apply(changes: Sequence[Change]) -> None:
    """All or none."""
    written: list[Change] = []
    try:
        for change in changes:
            check_writable(change)
        for change in changes:
            save(change)
            written.append(change)
    except Unreadable as problem:
        for done in written:
            write_atomically(done.path, done.source.data)
        raise InputError(f"nothing was applied: {short_path(change.path)}: {problem}") from None


def _show(outcome: Outcome, args: argparse.Namespace) -> None:
    if args.format == "json":
        emit(json.dumps(outcome_to_dict(outcome), indent=2), args.output)
        return
    # One diff cannot be for the project and for a package.
    emit_diff(diff_of(outcome.own_changes or outcome.changes))
    text = outcome_to_text(outcome, not args.output and wants_colour(sys.stderr))
    if outcome.own_changes and outcome.upstream_changes:
        text += "\n\n" + "\n".join(
            map(printable, diff_of(outcome.upstream_changes).decode(errors="replace").splitlines())
        )
    emit(text, args.output, sys.stderr)


@contextlib.contextmanager
def _ending_tidily() -> Iterator[None]:
    """A request to end stops the trial and removes its files, as Ctrl-C does."""
    fatal = [number for number in _ENDINGS if signal.getsignal(number) == signal.SIG_DFL]
    for number in fatal:
        signal.signal(number, signal.default_int_handler)
    try:
        yield
    finally:
        for number in fatal:
            signal.signal(number, signal.SIG_DFL)


@contextlib.contextmanager
def _uninterrupted() -> Iterator[None]:
    mask = signal.pthread_sigmask(signal.SIG_BLOCK, _ENDINGS)
    try:
        yield
    finally:
        signal.pthread_sigmask(signal.SIG_SETMASK, mask)
