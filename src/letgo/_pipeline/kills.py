"""Says what held the memory of a job in which the kernel's OOM killer ended a process."""

import signal
from collections.abc import Sequence
from dataclasses import replace

from letgo._judge.policy import Policy
from letgo._judge.rules import judge
from letgo._model.capture import Capture
from letgo._model.job_state import CLOSING, JobState
from letgo._model.report import Report, ranked
from letgo._observe.job.kills import observe_kill
from letgo._observe.job.series import state_of
from letgo._render.findings import describe

_KILLED = (-signal.SIGKILL, 128 + signal.SIGKILL)  # a shell passes it on as the second


def with_kill(processes: Sequence[tuple[Report, Capture]], outcome: JobState) -> list[tuple[Report, Capture]]:
    """The kernel does not say whom it killed. It picks the largest, which then leaves no closing record."""
    found = list(processes)
    own = [at for at, (_, last) in enumerate(found) if state_of(last).job == outcome.job]
    if not outcome.kill or not own:
        return found
    unclosed = [at for at in own if found[at][1].reason not in CLOSING]
    lost_worker = any(gap.status in _KILLED for at in own for gap in state_of(found[at][1]).gaps)
    # Other jobs may share the count, so this one must show a death too.
    if not (outcome.status in _KILLED or lost_worker or (outcome.status and unclosed)):
        return found
    at = max(unclosed or own, key=lambda at: _host_bytes(found[at][0]))
    report, last = found[at]
    seen = observe_kill(report, outcome.kill)
    finding = replace(describe(seen, judge(seen, Policy()), "step"), ranks=(last.process.rank,))
    found[at] = replace(report, findings=ranked([finding, *report.findings])), last
    return found


def _host_bytes(report: Report) -> int:
    return sum(report.account["cpu"].lines.values()) if "cpu" in report.account else 0
