import json

from letgo._cli.main import main
from letgo._model.report import Culprit, Finding, Limit, Report
from letgo._render.formats import render

LEAK = """\
import numpy as np

kept = []


def step():
    kept.append(np.ones(1 << 16))
"""


def places(result, key="locations"):
    found = [place["physicalLocation"] for place in result[key]]
    return [(place["artifactLocation"]["uri"], place["region"]["startLine"]) for place in found]


def run_of(*findings, limits=()):
    [run] = json.loads(render(Report(findings, limits=limits), "sarif"))["runs"]
    return run


def finding(*culprits, summary="1 MiB per call"):
    return Finding("growth", "error", "cpu", 1 << 20, summary, "1:ab", culprits=culprits)


def test_a_leak_is_annotated_on_its_line(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "my work.py").write_text(LEAK)
    assert main(["check", "my work.py:step", "--calls", "19", "--output", "leaks.sarif"]) == 1
    [run] = json.loads((tmp_path / "leaks.sarif").read_text())["runs"]
    [result] = run["results"]
    assert (result["ruleId"], result["level"], places(result)) == ("growth", "error", [("my%20work.py", 7)])
    assert "`kept`" in result["message"]["text"] and "Fix: " in result["message"]["text"]
    assert "growth" in [rule["id"] for rule in run["tool"]["driver"]["rules"]]


def test_a_line_of_the_checkout_comes_before_that_of_a_library(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    files = [tmp_path / ".venv/lib/python3.11/site-packages/pkg/a.py", "/elsewhere/b.py", tmp_path / "train.py"]
    [result] = run_of(finding(*(Culprit(str(file), 3, "f", "observed") for file in files)))["results"]
    assert places(result) == [("train.py", 3)]
    assert places(result, "relatedLocations")[1] == ("file:///elsewhere/b.py", 3)
    assert result["partialFingerprints"] == {"letgo/v1": "1:ab"}


def test_a_finding_with_no_line_still_has_a_place_and_its_text_is_no_link():
    [result] = run_of(finding(Culprit("<string>", 1, "f", "observed"), summary="kept by hooks[0](1)"))["results"]
    assert (places(result), result["message"]["text"]) == ([(".", 1)], "kept by hooks[0\\](1)")


def test_too_little_evidence_is_not_a_successful_run():
    [invocation] = run_of(limits=(Limit("short", "Too few steps.", inconclusive=True),))["invocations"]
    assert not invocation["executionSuccessful"]
    assert invocation["toolExecutionNotifications"] == [{"level": "warning", "message": {"text": "Too few steps."}}]
