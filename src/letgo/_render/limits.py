"""The words for each reason that a run cannot pass."""

import signal
from collections import Counter
from collections.abc import Iterable, Sequence

from letgo._judge.policy import INTERVALS, LONGEST_PERIOD
from letgo._model.doubts import (
    BadStatus,
    BudgetSpent,
    Climb,
    Crashed,
    Doubt,
    Glimpse,
    Missed,
    NoStatus,
    StillRising,
    TooFewReadings,
    TooFewSteps,
    TooLittleHistory,
    Unclosed,
)
from letgo._model.job_state import Gap
from letgo._model.report import Limit, Process
from letgo._model.units import format_bytes
from letgo._render.snapshot_limits import history_words

_MAX_ALIKE = 3  # a thousand ranks may end in the same way
_MAX_PIDS = 8
NO_STEPS = Limit(
    "no_steps",
    "No steps were seen, so only growth of several MiB could be found. Call letgo.step() once for each request or "
    "iteration, or name the function with --step.",
)
ALREADY_WATCHED = Limit("already_watched", "The process is watched already, and that report covers this block.", True)
NO_RECORD = Limit("capture_failed", "No capture of the block could be taken or read.", True)


def limits_for(doubts: Iterable[Doubt]) -> tuple[Limit, ...]:
    limits: list[Limit] = []
    counts: Counter[str] = Counter()
    for code, message in map(_words, doubts):
        counts[code] += 1
        if counts[code] <= _MAX_ALIKE:
            limits.append(Limit(code, message, inconclusive=True))
    for index, limit in enumerate(limits):
        if (more := counts.pop(limit.code, 0) - _MAX_ALIKE) > 0:
            limits[index] = Limit(limit.code, f"{limit.message} ({more:,} more like this are not listed.)", True)
    return tuple(limits)


def unwatched_children(pids: Sequence[int]) -> tuple[Limit, ...]:
    """Of `attach`, which is easily given the master of a server in place of a worker."""
    listed = ", ".join(map(str, pids[:_MAX_PIDS])) + ", ..." * (len(pids) > _MAX_PIDS)
    message = f"Its Python children were not read. If they do the work, attach to one of them: {listed}."
    return (Limit("children_not_read", message),) if pids else ()


def _words(doubt: Doubt) -> tuple[str, str]:
    match doubt:
        case TooLittleHistory():
            return history_words(doubt)
        case BadStatus(status, steps, error):
            how = f"ended in {error}, with status {status}" if error else _ending(status)
            when = ", and no step was on record" if steps == 0 else ""
            return "killed" if status < 0 else "command_failed", f"The command {how}{when}.{_hint(status)}"
        case NoStatus():
            return "no_outcome", (
                "These files do not say how the command ended: it is still running, letgo was killed or could not "
                "write, or the file *-outcome.letgo was left out."
            )
        case Unclosed(process, _, room) if room is not None:
            return "not_watched_to_end", (
                f"{_name(process)} was filling the host's memory, and had {format_bytes(room)} left at its last "
                "capture. Unless it is still running, the kernel probably killed it."
            )
        case Unclosed(process, steps):
            since = f"after step {steps:,}" if steps else "to its end"
            return "not_watched_to_end", (
                f"{_name(process)} was not watched {since}. It was killed, crashed, called os._exit() or exec(), "
                "could not write its last record, or is still running."
            )
        case Crashed(process, error):
            return "worker_failed", f"{_name(process)} ended in {error}."
        case Missed(process, gap):
            return gap.cause, _gap_words(_name(process), gap)
        case Climb(device, size, steps):
            return "too_few_steps", (
                f"{format_bytes(size)} piled up on {device} in the last {steps:,} steps, too late to tell growth "
                "from warm-up. Run more steps."
            )
        case TooFewSteps(began_late=True):
            return "too_few_steps", (
                "Memory began to rise near the end, too late to tell growth from warm-up. Run more steps."
            )
        case TooFewSteps():
            return "too_few_steps", (
                f"Memory was rising, but it takes {LONGEST_PERIOD + INTERVALS} steps to tell growth from warm-up."
            )
        case Glimpse(0):
            return "too_brief", "One capture shows what is held, but not whether it grows. Add --for 60 to see that."
        case Glimpse():
            return "too_brief", "The watch ended early, with too few captures to show whether anything grows."
        case StillRising():
            return "too_brief", "Memory was still rising when the watch ended. Watch for longer, or add --step."
        case TooFewReadings(unit):
            need = f"at least three {unit}s" if unit else "three or more captures"
            return "too_few_calls", f"Memory rose, but it takes {need} to tell growth from warm-up."
        case BudgetSpent(unit):
            return "budget_spent", (
                "Memory was still rising when the budget of time or memory ran out, and it takes more than "
                f"{LONGEST_PERIOD} {unit}s to rule out a pattern with a period. Use a smaller input."
            )


def _gap_words(name: str, gap: Gap) -> str:
    when = f"at step {gap.step:,}" if gap.step else "before any step"
    match gap.cause:
        case "capture_failed":
            return f"{name} had too little host memory left for a capture {when}, so a leak may have been missed."
        case "capture_too_large":
            return f"{name} made a capture of {gap.detail} {when}, which is too large to keep."
        case "letgo_fault":
            return f"{name} was not watched throughout: letgo itself failed {when} ({gap.detail})."
        case "worker_failed":
            return f"{name} had a worker, pid {gap.detail}, that {_ending(gap.status)}.{_hint(gap.status)}"
        case "steps_unseen":
            return f"The optimizers of torch {gap.detail} cannot be followed. Call letgo.step(), or use --step."
        case "step_not_called":
            return f"--step named {gap.detail}, but nothing called a function of that name."


def _name(process: Process) -> str:
    return f"Rank {process.rank} (pid {process.pid})" if process.world_size > 1 else f"Process {process.pid}"


def _ending(status: int) -> str:
    if status >= 0:
        return f"ended with status {status}"
    names = {number.value: number.name for number in signal.Signals}
    return f"was killed by {names.get(-status, f'signal {-status}')}"


def _hint(status: int) -> str:
    return " That is also how the kernel ends a process when the host runs out of memory." * (status == -signal.SIGKILL)
