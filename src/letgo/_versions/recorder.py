"""The pytest plugin with which `prove` learns how each test ended. It is copied beside `startup.py`."""

import dis
import json
import os
import sys
from collections.abc import Generator
from typing import Any

import pytest

RECORDS = os.path.join(os.path.dirname(os.path.abspath(__file__)), "records.jsonl")


def _write(**record: Any) -> None:
    with open(RECORDS, "ab", buffering=0) as file:  # one write each, as xdist's workers share the file
        file.write(json.dumps(record).encode() + b"\n")


def _describe(error: BaseException) -> dict[str, Any]:
    while isinstance(error, BaseExceptionGroup):  # from a task group, or several teardowns
        error = error.exceptions[0]
    last = error.__traceback__
    while last and last.tb_next:
        last = last.tb_next
    code = last.tb_frame.f_code if last else None
    return {
        "types": [kind.__name__ for kind in type(error).__mro__],
        "message": str(error)[:8000],
        "file": code.co_filename if code else "",
        "function": code.co_name if code else "",
        "deliberate": bool(last and code and dis.opname[code.co_code[last.tb_lasti]] == "RAISE_VARARGS"),
    }


@pytest.hookimpl(hookwrapper=True, tryfirst=True)
def pytest_runtest_makereport(call: pytest.CallInfo[None]) -> Generator[None, Any, None]:
    report = (yield).get_result()
    if report.failed and call.excinfo:
        report.letgo_error = _describe(call.excinfo.value)


def pytest_runtest_logreport(report: pytest.TestReport) -> None:
    text = report.longrepr[2] if isinstance(report.longrepr, tuple) else report.longreprtext
    error = getattr(report, "letgo_error", None)
    _write(test=report.nodeid, phase=report.when, outcome=report.outcome, text=text[-8000:], error=error)


def pytest_collectreport(report: pytest.CollectReport) -> None:
    if not report.passed:
        text = report.longrepr[2] if isinstance(report.longrepr, tuple) else report.longreprtext
        _write(test=report.nodeid, phase="collect", outcome=report.outcome, text=text[-8000:], error=None)


def pytest_sessionfinish() -> None:
    files = (getattr(module, "__dict__", {}).get("__file__") for module in list(sys.modules.values()))
    _write(modules=[file for file in files if isinstance(file, str)])
