"""Warns of a leak while the job still runs."""

from letgo._model import _clock
from letgo._model.capture import Capture
from letgo._model.job_state import AT_STEP
from letgo._model.places import short_path
from letgo._model.report import Finding, Report
from letgo._model.units import MIB, format_bytes
from letgo._observe.job.forecast import steps_left
from letgo._observe.job.series import state_of
from letgo._pipeline.analysis import suppress
from letgo._render.wording import roughly
from letgo._session.guard import is_guarded
from letgo._session.project import project_suppressions
from letgo._session.shield import say

# A buffer that the program bounds by hand looks like a leak until it is full, and loading a model does too.
_PATIENCE_STEPS, _PATIENCE_SECONDS = 40, 120.0
_PRESSING_STEPS, _FAR_STEPS = 1000, 100_000  # until the device is full
_NOTABLE_BYTES = 32 * MIB
_MAX_WARNINGS = 10


class Alerts:
    def __init__(self) -> None:
        self._since: dict[str, tuple[int, float]] = {}  # when each error was first seen: step and time
        self._warned: dict[str, Finding] = {}
        self._count = 0

    def review(self, report: Report, capture: Capture) -> None:
        """`capture` is the last of the series that the report is on."""
        errors = [f for f in report.findings if f.severity == "error" and f.kind != "oom"]
        if errors:
            errors = [f for f in suppress(report, project_suppressions()).findings if f in errors]
        now = state_of(capture).steps, _clock.monotonic()
        self._since = {f.fingerprint: self._since.get(f.fingerprint, now) for f in errors}
        for name in self._warned.keys() - {finding.fingerprint for finding in report.findings}:
            if (finding := self._warned.pop(name)).kind != "cycle":
                say(f"the memory {finding.holder} has stopped growing.")
        for finding in errors:
            left = steps_left(_unguarded(errors, finding.device, capture), finding.device, state_of(capture))
            step, moment = self._since[finding.fingerprint]
            if capture.reason == AT_STEP:
                recurs = finding.kind == "cycle" and bool(finding.bytes_per_call)
                pressing = recurs or (left is not None and left < _PRESSING_STEPS)
                matters = finding.bytes_held >= _NOTABLE_BYTES or (
                    left is not None and left < _FAR_STEPS + 100 * now[0]
                )
                sure = pressing or (matters and now[0] - step >= _PATIENCE_STEPS)
            else:
                sure = now[1] - moment >= _PATIENCE_SECONDS
            if sure and finding.fingerprint not in self._warned and self._count < _MAX_WARNINGS:
                self._warned[finding.fingerprint], self._count = finding, self._count + 1
                say(*_warning(finding, left))


def _unguarded(errors: list[Finding], device: str, capture: Capture) -> list[Finding]:
    """Without the garbage that a guard will collect in time, though it may not have had to yet."""
    garbage = [finding for finding in errors if finding.freed_by_gc and finding.device == device]
    rate = sum(finding.bytes_per_call or 0 for finding in garbage)
    room = state_of(capture).room.get(device, 0) + sum(finding.bytes_held for finding in garbage)
    return [finding for finding in errors if finding not in garbage] if is_guarded(rate, room) else errors


def _warning(finding: Finding, left: int | None) -> list[str]:
    if finding.bytes_per_call:
        forecast = "" if left is None else f", out of memory in {roughly(left)}"
        forecast += " unless it is collected" if forecast and finding.freed_by_gc else ""
        headline = f"{finding.device} grows {format_bytes(finding.bytes_per_call)} a {finding.unit}{forecast}"
    else:
        headline = f"{finding.device} has lost {format_bytes(finding.bytes_held)} so far"
    places = [f"{short_path(line.file)}:{line.line}   {line.source}".rstrip() for line in finding.culprits[:1]]
    return [f"{headline}: {finding.holder}", *places]
