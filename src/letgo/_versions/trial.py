"""Runs a test on one version of the code, and tells a test that failed from a run that broke."""

import json
import re
import shutil
import sys
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Literal

from letgo._versions.node import Node
from letgo._versions.overlay import Overlay
from letgo._versions.process import Finished, Unusable, run

Result = Literal["passed", "skipped", "failed", "broke"]
Launch = Callable[[list[str], dict[str, str], Path], Finished]  # a command, its environment, and its records' folder
_WORST_LAST: tuple[Result, ...] = ("passed", "skipped", "broke", "failed")
_MISMATCHES = {"ImportError", "AttributeError", "NameError", "TypeError", "SyntaxError"}
# pytest-timeout and an inconclusive letgo report both fail a test without having seen a leak.
_NO_VERDICT = re.compile(r"\ATimeout[ :(]|^INCONCLUSIVE  ", re.MULTILINE)
_HELPER = re.compile(
    r"(?:^|_)(?:assert|(?:tests?|testing|testutils|leaks?|freed|alive|dead|collected|released)(?:_|$))"
)
_NO_TESTS = (4, 5)


@dataclass(frozen=True)
class Outcome:
    result: Result
    reason: str = ""  # one line
    detail: str = ""  # pytest's account of it


@dataclass(frozen=True)
class Trial:
    tests: Mapping[str, Outcome]
    otherwise: Outcome  # of a test that was not reached
    complete: bool = False
    modules: frozenset[str] = frozenset()  # the files that were imported

    def of(self, test: str) -> Outcome:
        return self.tests.get(test, self.otherwise)


def run_test(node: Node, overlay: Overlay, tick: Callable[[], None], launch: Launch | None = None) -> Trial:
    with overlay.activated() as (env, scratch):
        shutil.copyfile(Path(__file__).with_name("recorder.py"), scratch / "_letgo_recorder.py")
        env |= {"COVERAGE_FILE": str(scratch / "coverage"), "HYPOTHESIS_STORAGE_DIRECTORY": str(scratch / "examples")}
        options = ["-p", "_letgo_recorder", "-o", f"cache_dir={scratch / 'cache'}", "--maxfail=0", "--runxfail"]
        command = [sys.executable, "-m", "pytest", *options, "--tb=short", "-q", "--color=no"]
        try:
            command.append(f"{overlay.locate(node.path)}{node.selector}")
            done = launch(command, env, scratch) if launch else run(command, tick, env, overlay.folder())
        except Unusable as error:
            return Trial({}, Outcome("broke", str(error)))
        log = scratch / "records.jsonl"
        rows = log.read_bytes().splitlines(keepends=True) if log.exists() else []
    records = [json.loads(row) for row in rows if row.endswith(b"\n")]
    tests: dict[str, Outcome] = {}
    otherwise = unreached = _unreached(done, overlay)
    complete = done.status in (0, 1, *_NO_TESTS) and any("modules" in record for record in records)
    for record in records:
        if "test" not in record or record["outcome"] == "rerun":
            continue
        outcome = _outcome(record, node, overlay)
        if record["phase"] == "collect":
            otherwise, complete = outcome, complete and outcome.result != "broke"
        elif record["phase"] == "call" or outcome.result != "passed":
            earlier = tests.get(record["test"], Outcome("passed"))
            # A teardown may fail because its test did, and a test fails with no exception because its subtest did.
            follows = record["phase"] == "teardown" or (earlier.result == "broke" and not record["error"])
            if earlier.result == "passed" or not follows:
                tests[record["test"]] = max(earlier, outcome, key=lambda each: _WORST_LAST.index(each.result))
    if tests and complete and otherwise is unreached:  # the output's complaints are about other tests
        otherwise = Outcome("broke", "pytest collected no test of this name")
    return Trial(tests, otherwise, complete, frozenset(file for r in records for file in r.get("modules", ())))


def _unreached(done: Finished, overlay: Overlay) -> Outcome:
    output = overlay.restore_paths(done.output)
    complaints = re.findall(r"^(?:ERROR:|E  ) +(.*)", output, re.MULTILINE)
    if complaints and done.status > 0:
        return Outcome("broke", complaints[-1], output)
    return Outcome("broke", f"pytest did not run the test: {overlay.restore_paths(done.reason())}", output)


def _outcome(record: dict[str, Any], node: Node, overlay: Overlay) -> Outcome:
    text = overlay.restore_paths(record["text"])
    if record["outcome"] != "failed":
        return (
            Outcome("skipped", text.removeprefix("Skipped: ")) if record["outcome"] == "skipped" else Outcome("passed")
        )
    error = record["error"]
    if error:
        reason = f"{error['types'][0]}: {overlay.restore_paths(error['message'])}".strip().partition("\n")[0]
    else:
        reason = (re.findall(r"^E +(.*)", text, re.MULTILINE)[-1:] or text.strip().splitlines() or ["failed"])[0]
    # Leak checks run in the test or in a fixture's teardown. With no exception, a plugin has failed the test.
    judged = record["phase"] in ("call", "teardown") and (not error or _is_judgement(error, node, overlay))
    verdictless = _NO_VERDICT.search(error["message"] if error else text)
    return Outcome("failed" if judged and not verdictless else "broke", reason[:300], text)


def _is_judgement(error: dict[str, Any], node: Node, overlay: Overlay) -> bool:
    """Whether the exception is the test saying no, as opposed to code that could not run."""
    types, file = set(error["types"]), Path(error["file"])
    if types & {"MemoryError", "OutOfMemoryError"}:
        return True
    root = Path(overlay.work_tree) if overlay.work_tree else Path.cwd()
    in_test = any(file.is_relative_to(overlay.locate(path)) for path in node.files(root))
    if not types & {"AssertionError", "Failed"}:
        return in_test and error["deliberate"] and not types & _MISMATCHES
    subjects = [folder for folder in (overlay.site, overlay.stand_in) if folder and file.is_relative_to(folder)]
    if in_test or not subjects:
        return True
    # An assert inside the code under test is that code breaking, unless it is a helper written for tests.
    parts = file.relative_to(subjects[0]).parts
    return any(_HELPER.search(name) for name in (*parts[:-1], file.stem, error["function"]))
