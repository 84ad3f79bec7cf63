"""Records each Python process under `letgo peak`, and leaves its report in the command's folder."""

import atexit
import contextlib
import json
import os
import resource
import sys
from dataclasses import asdict, dataclass, replace

from letgo._capture.identity import DISTRIBUTED, follow_process_groups, this_process
from letgo._capture.imports import when_imported
from letgo._capture.labels import loaded
from letgo._formats import peak_file
from letgo._formats.records import from_plain
from letgo._launch.environment import STARTUP_FOLDER
from letgo._launch.step_function import follow_function
from letgo._model.lifetimes import Ending
from letgo._model.units import format_bytes
from letgo._render import peak_limits
from letgo._render.terminal import Progress
from letgo._session import marks
from letgo._session.peak import PeakWatch
from letgo._session.shield import say
from letgo._session.steps import on_step

VARIABLE = "LETGO_PEAK"


@dataclass(frozen=True)
class PeakSettings:
    folder: str
    job: str  # begins the name of each file
    limit: int | None = None
    steps: int = 0  # after which the program is ended
    step: str = ""  # MODULE:FUNCTION

    def environment(self) -> dict[str, str]:
        path = os.pathsep.join(filter(None, [STARTUP_FOLDER, os.environ.get("PYTHONPATH")]))
        return {VARIABLE: json.dumps(asdict(self)), "PYTHONPATH": path}


def watch_as_inherited() -> None:
    _Process(from_plain(PeakSettings, json.loads(os.environ[VARIABLE]), VARIABLE))  # its hooks keep it alive


class _Process:
    def __init__(self, settings: PeakSettings) -> None:
        self._settings, self._progress = settings, Progress()
        self._watch: PeakWatch | None = PeakWatch(settings.limit, self._on_progress)
        self._awaiting = contextlib.ExitStack()  # a forked child's first step
        if settings.step:
            marks.marked = True
            follow_function(settings.step)
        when_imported(DISTRIBUTED, follow_process_groups)
        self._watch.start()
        atexit.register(self._finish, "exit")
        os.register_at_fork(after_in_child=self._on_fork)

    def _on_progress(self, steps: int, highs: dict[str, int]) -> None:
        if self._progress.is_due() and highs and not this_process().rank:
            device = max(highs, key=lambda name: (name != "cpu", highs[name]))
            step = f"step {steps:,}, " * bool(steps)
            with contextlib.suppress(OSError, ValueError):
                self._progress(f"recording: {step}peak {format_bytes(highs[device])} on {device}")
        if 0 < self._settings.steps <= steps and self._watch:
            self._finish("early")
            raise SystemExit(0)

    def _on_fork(self) -> None:
        """Most forks are data loaders. One that takes a step is a rank, and is recorded from there on."""
        watch, self._watch = self._watch, None
        if watch:
            watch.abandon()
            self._awaiting.enter_context(on_step(self._on_first_step))

    def _on_first_step(self) -> None:
        self._watch = PeakWatch(self._settings.limit, self._on_progress)
        self._watch.start()
        self._awaiting.close()
        if finalize := loaded("multiprocessing.util").get("Finalize"):  # its children skip atexit
            finalize(None, self._finish, ("exit",), exitpriority=-1000)

    def _finish(self, ending: Ending) -> None:
        watch, self._watch = self._watch, None
        if watch is None or not watch.has_seen_torch:
            return
        # The program is over, and may have ended because it reached this limit.
        resource.setrlimit(resource.RLIMIT_AS, (resource.getrlimit(resource.RLIMIT_AS)[1],) * 2)
        report = watch.stop(ending, getattr(sys, "last_value", None))
        with contextlib.suppress(OSError, ValueError):
            self._progress.clear()
        if ending == "early":
            report = replace(report, limits=(*report.limits, peak_limits.stopped(self._settings.steps)))
        process = report.processes[0]
        name = f"{self._settings.job}-rank{process.rank}-{os.getpid()}-{os.urandom(2).hex()}{peak_file.SUFFIX}"
        try:
            peak_file.write_report(report, os.path.join(self._settings.folder, name))
        except OSError as error:
            say(f"cannot write the peak's record to {self._settings.folder}: {error.strerror}")
