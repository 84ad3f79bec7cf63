"""The rules by which benchmarks/jobs.py marks a report. The programs themselves are too slow for a test."""

import runpy
from types import SimpleNamespace

import pytest
from support import ROOT

SCORER = SimpleNamespace(**runpy.run_path(str(ROOT / "benchmarks" / "jobs.py")))
PROGRAMS = sorted((ROOT / "benchmarks" / "jobs").glob("*.py"))
EXPECT = {"kind": "oom", "cause": "leak|held_past_use", "status": 1, "bytes_per_call": 100, "culprit_in": ["peft/"]}
MARKED, UNMARKED = {"file": "/run/workload.py", "line": 7}, {"file": "/run/workload.py", "line": 8}
LIBRARY = {"file": "/site/peft/layer.py", "line": 7}
FINDING = {"kind": "oom", "severity": "error", "cause": "leak", "bytes_per_call": 109, "culprits": [MARKED]}


@pytest.mark.parametrize(
    ("change", "faults"),
    [
        ({}, []),
        ({"culprits": [LIBRARY, MARKED]}, []),
        ({"culprits": [LIBRARY]}, ["only the library's line"]),
        ({"culprits": [UNMARKED, MARKED]}, ["line workload.py:8"]),
        ({"culprits": []}, ["no line"]),
        ({"cause": "too_large"}, ["cause too_large"]),
        ({"kind": "growth"}, ["kind growth"]),
        ({"bytes_per_call": 111}, ["111 bytes a step"]),
    ],
)
def test_a_finding_must_have_the_labelled_kind_cause_rate_and_line(change, faults):
    run = SCORER.Run(1, {"verdict": "fail", "findings": [FINDING | change]})
    assert list(SCORER.faults_on_faulty(run, EXPECT, {7})) == faults


@pytest.mark.parametrize(
    ("status", "verdict", "healthy", "faulty"),
    [
        (0, "pass", [], ["status 0", "missed: pass"]),
        (0, "fail", ["false alarm"], ["status 0"]),
        (1, "inconclusive", ["healthy, but status 1", "healthy, but inconclusive"], ["missed: inconclusive"]),
    ],
)
def test_the_verdict_and_status_must_fit_the_program(status, verdict, healthy, faulty):
    run = SCORER.Run(status, {"verdict": verdict, "findings": [FINDING]})
    assert list(SCORER.faults_on_healthy(run)) == healthy
    assert list(SCORER.faults_on_faulty(run, EXPECT, {7})) == faulty


def test_letgo_sees_each_program_without_its_labels_and_with_its_lines_in_place():
    assert PROGRAMS
    for program in PROGRAMS:
        source = program.read_text()
        shown = SCORER.without_labels(source)
        assert [label for label in ("EXPECT", "culprit", "https://") if label in shown] == [], program.name
        assert all(old.startswith(new) for old, new in zip(source.splitlines(), shown.splitlines(), strict=True))
