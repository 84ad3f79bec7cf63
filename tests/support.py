"""What many test files need."""

import importlib.util
import os
import subprocess
import sys
from pathlib import Path

import pytest

ROOT = Path(__file__).resolve().parent.parent
MIB = 1 << 20


def needs(library):
    """For one that only a child process uses: importing it here would slow every later capture."""
    if importlib.util.find_spec(library) is None:
        pytest.skip(f"needs {library}")


def slow(*values):
    """Parameters of a test that belong to the second tier."""
    return pytest.param(*values, marks=pytest.mark.slow)


def run_python(*words, env=None, timeout=300, **options):
    command = [sys.executable, *map(str, words)]
    env = {**os.environ, **(env or {})}
    return subprocess.run(command, capture_output=True, text=True, env=env, timeout=timeout, **options)


def run_letgo(*words, **options):
    return run_python("-m", "letgo", *words, **options)


def errors_of(report):
    return [finding for finding in report.findings if finding.severity == "error"]


def culprit_source(finding):
    return finding.culprits[0].source


def kept_by(make):
    """The bytes that letgo finds to be held by what `make` returns."""
    import letgo

    kept = []
    with letgo.scope() as block:
        kept.append(make())
    return sum(finding.bytes_held for finding in block.report.findings)
