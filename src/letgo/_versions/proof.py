"""`letgo prove`: does today's test fail on the old code, and pass on today's?"""

import dataclasses
import filecmp
import importlib.util
import os
import re
from dataclasses import dataclass
from pathlib import Path

from letgo._model.errors import InputError
from letgo._model.report import Limit, Verdict
from letgo._versions.installer import find_installer
from letgo._versions.node import Node
from letgo._versions.overlay import Overlay, scratch_folder
from letgo._versions.process import Status, Unusable
from letgo._versions.release import parse_package, parse_version
from letgo._versions.repository import Repository
from letgo._versions.site_folder import release_overlay
from letgo._versions.stand_in import StandIn
from letgo._versions.trial import Outcome, Trial, run_test

_LIKE_A_RELEASE = re.compile(r"(?:^|[-=<>@ ])\d+\.\d")
_COMPILED = frozenset({".c", ".cc", ".cpp", ".cxx", ".h", ".hpp", ".cu", ".cuh", ".pyx", ".pxd", ".pxi", ".rs"})


@dataclass(frozen=True)
class Row:
    test: str
    before: Outcome
    now: Outcome


@dataclass(frozen=True)
class Proof:
    before: str
    rows: tuple[Row, ...]
    limits: tuple[Limit, ...] = ()

    def conclusion(self) -> tuple[Verdict, str, Outcome | None]:
        """The verdict, its reason, and the outcome that is the evidence."""
        for row in self.rows:
            if row.now.result in ("failed", "broke"):
                return "fail", "this test does not pass on today's code", row.now
        ran = [row.before for row in self.rows if row.now.result == "passed"]
        if not ran:
            return "inconclusive", "this test is skipped on today's code", None
        for outcome in ran:
            if outcome.result == "failed":
                return "pass", f"this test fails on {self.before} and passes now", outcome
        for outcome in ran:
            if outcome.result == "broke":
                return "inconclusive", f"the run on {self.before} broke before the test could judge it", outcome
        if any(outcome.result == "skipped" for outcome in ran):
            return "inconclusive", f"this test is skipped on {self.before}", None
        if any(limit.inconclusive for limit in self.limits):
            return "inconclusive", f"this test passes, but it did not run what differs in {self.before}", None
        return "fail", f"this test cannot detect the bug: it passes on {self.before} too", None


def prove(test: str, before: str, status: Status) -> Proof:
    node = Node.parse(test)
    if importlib.util.find_spec("pytest") is None:
        raise InputError("prove runs pytest, which this Python does not have")
    with scratch_folder() as scratch:
        if "==" in before:
            return _against_release(node, before, scratch, status)
        return _against_commit(node, before, scratch, status)


def _against_commit(node: Node, revision: str, scratch: Path, status: Status) -> Proof:
    try:
        repository = _repository(node)
        commit = repository.commit(revision)
    except InputError as error:
        if _LIKE_A_RELEASE.search(revision):
            raise InputError(f"{error}; a release is written NAME==VERSION") from None
        raise
    stand_in = StandIn(repository, scratch)
    now = _run_today(node, _today(stand_in), status)
    try:
        overlay = stand_in.of_commit(commit, node.files(repository.root))
    except Unusable as error:
        return proof_of(revision, Trial({}, Outcome("broke", str(error))), now, ())
    old = run_test(node, overlay, lambda: status(f"running the test on {revision}"))
    limits = overlay.limits
    if all(old.of(test).result == "passed" for test in now.tests):
        limits += _blind_spots(repository, commit, overlay, old)
    return proof_of(revision, old, now, limits)


def _against_release(node: Node, pin: str, scratch: Path, status: Status) -> Proof:
    name, _, number = pin.partition("==")
    package, version = parse_package(name), parse_version(number)
    installer = find_installer(status)
    try:
        stand_in = StandIn(_repository(node), scratch)
    except InputError:
        stand_in = None  # outside git there is no telling the project from the rest of the disk, so run in place
    now = _run_today(node, _today(stand_in), status)
    try:
        overlay = _today(stand_in).with_release(release_overlay(package, version, installer))
    except Unusable as error:
        return proof_of(pin, Trial({}, Outcome("broke", str(error))), now, ())
    pinned = {name: str(overlay.locate(file)) for name, file in node.modules_in_package()}
    old = run_test(node, dataclasses.replace(overlay, pinned=pinned), lambda: status(f"running the test on {pin}"))
    limits = overlay.limits
    if old.tests and overlay.site and not any(Path(file).is_relative_to(overlay.site) for file in old.modules):
        limits += (Limit("not_imported", f"the test's own process imported nothing from {pin}"),)
    return proof_of(pin, old, now, limits)


def _repository(node: Node) -> Repository:
    """The working directory's, unless the test is in another."""
    try:
        here = Repository.around(Path.cwd())
    except InputError:
        return Repository.around(node.folder)
    try:
        return here if node.path.is_relative_to(here.root) else Repository.around(node.folder)
    except InputError:
        return here


def _today(stand_in: StandIn | None) -> Overlay:
    """A copy too: the test cannot write to the work tree, and if copying breaks it, that shows on today's code."""
    try:
        return stand_in.of_today() if stand_in else Overlay()
    except Unusable as error:
        raise InputError(str(error)) from None


def _run_today(node: Node, overlay: Overlay, status: Status) -> Trial:
    trial = run_test(node, overlay, lambda: status("running the test on today's code"))
    if not trial.tests and trial.otherwise.result == "broke":
        raise InputError(f"cannot run {node.path.name}{node.selector} on today's code: {trial.otherwise.reason}")
    return trial


def proof_of(before: str, old: Trial, now: Trial, limits: tuple[Limit, ...]) -> Proof:
    rows = [Row(test, old.of(test), outcome) for test, outcome in now.tests.items()]
    if not rows or not now.complete:
        rows.append(Row("(the rest)" if rows else "(every test)", old.otherwise, now.otherwise))
    return Proof(before, tuple(rows), limits)


def _blind_spots(repository: Repository, commit: str, overlay: Overlay, old: Trial) -> tuple[Limit, ...]:
    """Why a sound test might pass on both."""
    imported = [Path(file) for file in old.modules if Path(file).is_relative_to(overlay.stand_in)]
    same_python = all(_is_as_today(file, overlay) for file in imported)
    sources = [file for file in repository.changed_since(commit) if file.suffix in _COMPILED]
    if changed := [file for file in sources if not _is_as_today(Path(overlay.stand_in, file), overlay)]:
        message = f"{changed[0]} differs, but both runs used today's build; to test compiled code, name a release"
        return (Limit("not_rebuilt", message, inconclusive=same_python),)
    if same_python:
        return (Limit("same_code", "every module that the test's own process imported is the same in both versions"),)
    return ()


def _is_as_today(file: Path, overlay: Overlay) -> bool:
    today = overlay.restore_paths(str(file))
    return file.is_file() and os.path.isfile(today) and filecmp.cmp(file, today, shallow=False)
