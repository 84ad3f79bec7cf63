"""`--test FILE`: a regression test, which `prove`'s rules must see fail before the edits and pass after them."""

import json
import os
from collections.abc import Callable, Iterator, Mapping, Sequence
from functools import partial
from pathlib import Path

from letgo._edits.changes import Change
from letgo._fix.outcome import Figure, Outcome
from letgo._fix.sandbox.keeper import Sandbox
from letgo._fix.subjects import Subject
from letgo._model.units import format_bytes
from letgo._versions.node import Node
from letgo._versions.overlay import Overlay
from letgo._versions.process import Finished
from letgo._versions.proof import Proof, proof_of
from letgo._versions.trial import run_test

_HEAD = '''"""Fails if the memory that `letgo fix` freed is held again. The limit is halfway between the figures."""

import json
import subprocess
import sys
from pathlib import Path

FOLDER = Path(__file__).resolve().parent / {folder}


def report_of(tmp_path, command, *words):
    path = tmp_path / "report.json"
    options = ["--output", path, *["--folder", tmp_path] * (command == "run")]
    done = subprocess.run([sys.executable, "-m", "letgo", command, *options, *words], cwd=FOLDER)
    if done.returncode and (command != "check" or not path.exists()):
        raise OSError(f"the program ended with status {{done.returncode}}")
    return json.loads(path.read_text())
'''
_TEST = """

def test_{name}(tmp_path):
    report = report_of(tmp_path, {words})
    size = {size}
    assert size < {limit:_}  # it fell from {before} to {after}
"""
_PEAK = 'max(peak["bytes"] for peak in report["peaks"] if peak["device"] == {device})'
_HELD = 'sum(finding["bytes_held"] for finding in report["findings"])'
_CALL_TWICE = "import pkgutil, runpy; call = {function}; call(); call()"


def regression_test(path: Path, subject: Subject, outcome: Outcome) -> str:
    figures = [figure for edit in outcome.kept for figure in edit.figures]
    head = _HEAD.format(folder=_literal(os.path.relpath(os.getcwd(), path.parent)))
    return head + "".join(_tests(subject, figures))


def prove_test(path: Path, text: str, changes: Sequence[Change], sandbox: Sandbox, tick: Callable[[], None]) -> Proof:
    def run(files: Mapping[Path, bytes], command: Sequence[str], env: Mapping[str, str], scratch: Path) -> Finished:
        ran = sandbox.run(command, env, files, tick, records=scratch)
        return Finished(ran.status, ran.stdout + ran.stderr)

    test = {path: text.encode()}
    edited = test | {Path(change.path): change.data for change in changes}
    before, after = (run_test(Node(path, ""), Overlay(), tick, partial(run, files)) for files in (test, edited))
    return proof_of("the original", before, after, ())


def _tests(subject: Subject, figures: Sequence[Figure]) -> Iterator[str]:
    """A function's peak includes what its earlier calls left, and only `peak` can end a program early."""
    peaks = [figure for figure in figures if figure.measure == "peak"]
    leaks = [figure for figure in figures if figure.measure == "held"]
    step, steps = ["--step", subject.step] * bool(subject.step), [str(subject.steps)] * bool(subject.steps)
    if leaks and (subject.is_function or not peaks):
        words = ["check", "--calls", *steps] if subject.is_function else ["run", *step]
        yield _test("memory_is_let_go", [*words, *subject.words], _HELD, leaks)
    elif peaks:
        words = ["peak", *step, *["--steps"] * len(steps), *steps, *subject.words]
        words = ["peak", "-c", _calling(subject.words[0])] if subject.is_function else words
        same = [figure for figure in peaks if figure.device == peaks[0].device]
        yield _test("peak_stays_low", words, _PEAK.format(device=_literal(peaks[0].device)), same)


def _test(name: str, words: Sequence[str], size: str, figures: Sequence[Figure]) -> str:
    before, after = figures[0].before, figures[-1].after
    sizes = {"limit": (before + after) // 2, "before": format_bytes(before), "after": format_bytes(after)}
    return _TEST.format(name=name, words=", ".join(map(_literal, words)), size=size, **sizes)


def _calling(target: str) -> str:
    file, _, name = target.rpartition(":")
    found = f"runpy.run_path({file!r})[{name!r}]" if os.path.isfile(file) else f"pkgutil.resolve_name({target!r})"
    return _CALL_TWICE.format(function=found)


def _literal(text: str) -> str:
    return json.dumps(text, ensure_ascii=False) if text.isprintable() else repr(text)
