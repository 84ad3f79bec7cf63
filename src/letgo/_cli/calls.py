"""The program that `letgo fix` runs for FILE:FUNCTION: checks the function, and records what it returns and leaves."""

import asyncio
import inspect
import json
import os
import sys
from collections.abc import Callable
from contextlib import ExitStack
from dataclasses import replace

from letgo._capture.backends.ledger.recording import start_ledger
from letgo._capture.digests import contents
from letgo._cli.target import ProgramError, load_function
from letgo._formats.atomic import write_atomically
from letgo._launch.witness import Witness, watch_as_inherited
from letgo._model.errors import InputError
from letgo._render.json import report_to_dict
from letgo._session.check import check, most_traced_calls
from letgo._session.peak import PeakWatch
from letgo._tracing.lifetimes.muting import muted

_PEAK_CALLS = 2  # the second shows what the first has left


class _Calls:
    def __init__(self, function: Callable[[], object], witness: Witness, runner: asyncio.Runner) -> None:
        self._function, self._witness, self._runner = function, witness, runner
        self.count = 0

    def __call__(self) -> None:
        self.count += 1
        result = self._function()
        if inspect.iscoroutine(result):
            result = self._runner.run(result)
        if result is not None:
            with muted():
                self._witness.note("returned", json.dumps(dict(contents("", result, scalars=True))))
        del result  # a leaked frame keeps this one


def main(target: str, calls: int, output: str) -> None:
    """With 0 `calls`, `check` chooses."""
    start_ledger()
    witness = watch_as_inherited()
    function = load_function(target, os.getcwd())
    with ExitStack() as stack:
        runner = asyncio.Runner()  # it makes its loop only for a coroutine
        stack.callback(runner.close)
        call = _Calls(function, witness, runner)
        report = check(call, calls or None)
        # Tracing makes more calls where there is a leak, and all runs have to make the same number.
        while call.count < report.steps + most_traced_calls(report.steps):
            call()
        session = PeakWatch(None)
        session.start()
        for _ in range(_PEAK_CALLS):
            call()
        peak = session.stop("early")
    witness.note_variables(getattr(inspect.unwrap(function), "__globals__", {}), scalars=True)
    report = replace(report, findings=(*report.findings, *peak.findings), peaks=peak.peaks)
    write_atomically(output, json.dumps(report_to_dict(report)).encode())


if __name__ == "__main__":
    try:
        main(sys.argv[1], int(sys.argv[2]), sys.argv[3])
    except InputError as error:
        sys.exit(str(error))
    except ProgramError as error:
        sys.exit(f"{error} raised {error.__cause__!r}")
