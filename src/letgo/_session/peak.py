"""Records lifetimes from start() to stop(), and reports on the peak."""

import sys
from collections.abc import Callable
from dataclasses import replace
from typing import TYPE_CHECKING, Any

from letgo._capture.backends.torch_private import is_loader_worker, keep_from_compiler
from letgo._capture.identity import this_process
from letgo._judge.policy import MAX_BIRTHS_AFTER_OOM
from letgo._model.errors import InputError
from letgo._model.lifetimes import Ending, Recording
from letgo._model.report import Limit, Report
from letgo._model.units import parse_bytes
from letgo._pipeline.peak import report_on_peaks
from letgo._render import peak_limits
from letgo._session.hooks import Trigger, on_import
from letgo._session.job.oom_errors import read_oom
from letgo._session.session import Session
from letgo._session.shield import describe_fault
from letgo._session.steps import on_step
from letgo._tracing.sources import with_sources

if TYPE_CHECKING:
    from letgo._tracing.lifetimes.recorder import Recorder

Progress = Callable[[int, dict[str, int]], None]  # gets the steps so far, and each device's peak


def parse_limit(limit: object) -> int | None:
    if limit is None:
        return None
    size = parse_bytes(limit) if isinstance(limit, str) else limit
    if isinstance(size, bool) or not isinstance(size, int) or size <= 0:
        raise InputError(f"a peak's limit is a size above 0, such as 4096 or '8GiB', not {limit!r}")
    return size


class PeakWatch:
    """With `own_only`, tensors that are older than the record and cuBLAS's workspaces do not count."""

    def __init__(
        self, limit: int | None, on_progress: Progress = lambda steps, highs: None, own_only: bool = False
    ) -> None:
        self._limit, self._on_progress, self._own_only = limit, on_progress, own_only
        self._session: Session[Recorder | None] = Session(None, self._on_fault)
        self._obstacle = peak_limits.NO_TENSORS  # why there is no recorder
        self._fault = ""

    @property
    def has_seen_torch(self) -> bool:
        return self._session.recorder is not None or self._obstacle is not peak_limits.NO_TENSORS

    def start(self) -> None:
        """The record begins at once, or when the program imports torch."""
        adopts = "torch" in sys.modules and not self._own_only
        self._session.start([on_import("torch", lambda torch: self._attach(torch, adopts))])

    def stop(self, ending: Ending, error: BaseException | None = None) -> Report:
        """`error` is the exception that ended the program or the block."""
        recorder = self._detach()
        if recorder is None:
            return self._without_record(self._obstacle)
        faults = [peak_limits.fault(self._fault, inconclusive=False)] * bool(self._fault)
        with self._session.shielded():
            recording = _ended(recorder.stop(unwound=bool(error)), ending, error)
            recording = replace(recording, limits=(*recording.limits, *faults))
            return with_sources(report_on_peaks(recording, self._limit, self._own_only))
        return self._without_record(peak_limits.fault(self._fault, inconclusive=True))

    def abandon(self) -> None:
        if recorder := self._detach():
            recorder.abandon()

    def _attach(self, torch: Any, adopts: bool) -> Trigger | None:
        try:
            from letgo._tracing.lifetimes import hooks, recorder
        except ImportError:
            self._obstacle = peak_limits.NO_RECORDER
            return None
        if recorder.is_recording():
            self._obstacle = peak_limits.NESTED
            return None
        started = recorder.Recorder(torch, self._session.shielded, self._on_high)
        try:
            started.start(adopts)
        except hooks.UnsupportedTorchError as missing:
            self._obstacle = peak_limits.unsupported_torch(str(torch.__version__), str(missing))
            return None
        self._session.recorder = started
        keep_from_compiler(self._on_step.__code__)
        return on_step(self._on_step)

    def _detach(self) -> "Recorder | None":
        recorder, self._session.recorder = self._session.stop(), None
        return recorder

    def _on_step(self) -> None:
        if recorder := self._session.recorder:
            self._session.steps = recorder.step()
            with self._session.shielded():
                self._on_progress(self._session.steps, recorder.highs())

    def _on_high(self) -> None:
        if is_loader_worker():
            self.abandon()
        elif recorder := self._session.recorder:
            self._on_progress(self._session.steps, recorder.highs())

    def _on_fault(self, error: Exception) -> None:
        self._fault = describe_fault(error)

    def _without_record(self, why: Limit) -> Report:
        return Report(processes=(this_process(),), limits=(why,), about_peak=True)


def _ended(recording: Recording, ending: Ending, error: BaseException | None) -> Recording:
    """A launcher or a worker's wrapper may catch the error, so an OOM also shows in that nothing came after it."""
    refusal, oom = recording.refusal, read_oom(error) if error else None
    if refusal and (oom or recording.clock - refusal.clock <= MAX_BIRTHS_AFTER_OOM):
        free = (oom.free or 0) if oom and not oom.cap and (oom.free or 0) < refusal.size else 0
        return replace(recording, ending="oom", refusal=refusal._replace(free=free))
    return replace(recording, ending="early" if error else ending)
