"""The files that a run leaves for CI: `--letgo-report`, and pytest's own `--junitxml`."""

import os
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import pytest

from letgo._formats.atomic import write_atomically
from letgo._model.errors import InputError
from letgo._model.report import Report
from letgo._render.formats import format_of, render


def report_files(config: pytest.Config, baseline: Path | None) -> list[Path]:
    """Refuses a bad name before the first test."""
    files = [config.invocation_params.dir / Path(name).expanduser() for name in config.option.letgo_report]
    for file in files:
        if file.is_dir():
            raise InputError(f"--letgo-report needs a file, and {file} is a folder")
        # `--letgo-report tests/test_a.py`, with the name forgotten, must not cost a test file.
        if file.suffix == ".py" or (baseline and os.path.realpath(file) == os.path.realpath(baseline)):
            raise InputError(f"--letgo-report would overwrite {file}, which is an input")
    return files


def write_report(file: Path, report: Report) -> None:
    try:
        file.parent.mkdir(parents=True, exist_ok=True)  # as --junitxml does
        write_atomically(file, f"{render(report, format_of(file.name))}\n".encode(errors="backslashreplace"))
    except OSError as error:
        raise InputError(f"cannot write the report {file}: {error.strerror}") from None


def add_junit_failures(config: pytest.Config, failures: Mapping[str, str]) -> None:
    """Each becomes a failed test case in the XML alone, so the tests keep their own outcomes."""
    plugins = config.pluginmanager.get_plugins()
    junit: Any = next((plugin for plugin in plugins if type(plugin).__module__ == "_pytest.junitxml"), None)
    if junit is None or not failures:
        return
    for name, text in failures.items():
        node, place = f"letgo::{name}", ("letgo", None, name)
        junit.pytest_runtest_logreport(pytest.TestReport(node, place, {}, "failed", text, "call"))
        junit.pytest_runtest_logreport(pytest.TestReport(node, place, {}, "passed", None, "teardown"))
    junit.pytest_sessionfinish()  # it wrote the file before the last fixtures were torn down
