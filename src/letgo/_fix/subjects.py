"""What `fix` runs, and how one run is watched: a program under `peak` or `run`, or a function under `check`."""

import json
import os
import re
import sys
import time
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any, Literal

from letgo._fix.leads import Lead, lead_of
from letgo._fix.project import Project
from letgo._fix.results import Results, read_results
from letgo._fix.sandbox.keeper import Sandbox
from letgo._launch.witness import TrialSettings

Watch = Literal["peak", "run", "check"]
REPORT = "report.json"
_SEED = 0
_PATIENCE, _GRACE_SECONDS = 10, 60  # an edited run may take this many times as long as the slowest original, and more
_OFFLINE = {"HF_HUB_OFFLINE": "1", "WANDB_MODE": "disabled"}  # these would wait for the network, or fail without it


class Failed(Exception):
    """A run gave nothing to measure."""


@dataclass(frozen=True)
class Subject:
    words: Sequence[str]  # what follows `python`; for a function, FILE:FUNCTION alone
    is_function: bool = False
    steps: int = 0
    step: str = ""  # MODULE:FUNCTION
    ignored: Sequence[re.Pattern[str]] = ()

    @property
    def watches(self) -> tuple[Watch, ...]:
        return ("check",) if self.is_function else ("peak", "run")


@dataclass(frozen=True)
class Run:
    results: Results
    leads: Sequence[Lead]
    peaks: Mapping[str, int]  # by device
    allocated: int  # at the last capture
    verdict: str
    steps: int
    limits: Sequence[Mapping[str, str]] = field(default_factory=tuple)

    @property
    def leaked(self) -> int:
        return sum(lead.bytes_held for lead in self.leads if lead.is_leak)


class Runner:
    def __init__(self, subject: Subject, sandbox: Sandbox) -> None:
        self.subject, self._sandbox = subject, sandbox
        self.exact_kernels = False
        self.runs = 0
        self._slowest = 0.0

    def run(self, watch: Watch, project: Project, tick: Callable[[], None]) -> Run:
        files = {Path(change.path): change.data for change in project.changes()}
        began, self.runs = time.monotonic(), self.runs + 1

        def wait() -> None:
            if files and time.monotonic() - began > _PATIENCE * self._slowest + _GRACE_SECONDS:
                raise Failed(f"the program takes over {_PATIENCE} times as long")
            tick()

        ran = self._sandbox.run(self._command(watch), self._environment(), files, wait)
        self._slowest = self._slowest if files else max(self._slowest, time.monotonic() - began)
        path = self._sandbox.records / REPORT
        if ran.status or not path.exists():
            raise Failed(f"the program ends with {ran.reason()}")
        report = json.loads(path.read_bytes())
        if watch == "check":  # later runs make as many calls as the first chose to
            self.subject = replace(self.subject, steps=self.subject.steps or report["steps"])
        results = read_results(ran, self._sandbox.records, project.root, self.subject.ignored)
        return self._run_of(report, results, list(files))

    def _run_of(self, report: Mapping[str, Any], results: Results, edited: Sequence[Path]) -> Run:
        def locate(file: str) -> str:
            return file if file.startswith("<") else os.path.realpath(self._sandbox.users_path(file, edited))

        peaks: dict[str, int] = {}
        for peak in report["peaks"]:
            peaks[peak["device"]] = max(peak["bytes"], peaks.get(peak["device"], 0))
        return Run(
            replace(results, was_stopped=0 < self.subject.steps <= report["steps"] and not self.subject.is_function),
            [lead_of(finding, locate) for finding in report["findings"]],
            peaks,
            sum(account["allocated"] for account in report["account"].values()),
            report["verdict"],
            report["steps"],
            report["limits"],
        )

    def _command(self, watch: Watch) -> list[str]:
        subject, records = self.subject, self._sandbox.records
        if watch == "check":
            return [sys.executable, "-m", "letgo._cli.calls", *subject.words, str(subject.steps), str(records / REPORT)]
        options = ["--output", str(records / REPORT), "--folder", str(records / "watched")]
        options += ["--step", subject.step] * bool(subject.step)
        options += ["--steps", str(subject.steps)] * (watch == "peak" and subject.steps > 0)
        return [sys.executable, "-m", "letgo", watch, *options, *subject.words]

    def _environment(self) -> dict[str, str]:
        steps = 0 if self.subject.is_function else self.subject.steps
        settings = TrialSettings(str(self._sandbox.records), steps, _SEED, self.exact_kernels)
        # A warning quotes its line, which an edit moves.
        warnings = ",".join(filter(None, ["ignore", os.environ.get("PYTHONWARNINGS")]))
        defaults = {"PYTHONHASHSEED": str(_SEED), **({} if self._sandbox.has_network else _OFFLINE)}
        fixed = {"PYTHONWARNINGS": warnings, "PYTHONDONTWRITEBYTECODE": "1"}
        return defaults | dict(os.environ) | fixed | settings.environment()
