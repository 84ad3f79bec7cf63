"""Whether there is enough evidence to pass. A doubt makes a run with no error inconclusive."""

from collections.abc import Sequence

from letgo._judge.policy import INTERVALS, LONGEST_PERIOD, MIN_SAMPLED_BYTES, Policy
from letgo._judge.rules import is_leaking
from letgo._model.doubts import (
    BudgetSpent,
    Climb,
    Doubt,
    Glimpse,
    StillRising,
    TooFewReadings,
    TooFewSteps,
    TooLittleHistory,
)
from letgo._model.facts import Expected
from letgo._model.job_state import JobState
from letgo._model.judgement import Excuse, Judged


def is_too_short(steps: Sequence[int]) -> bool:
    """Whether readings at these steps could all lie within one period of a pattern."""
    return len(steps) <= INTERVALS or steps[-1] - steps[-INTERVALS - 1] <= LONGEST_PERIOD


def doubts_about_calls(judged: Sequence[Judged], policy: Policy, intervals: int, unit: str) -> list[Doubt]:
    """`unit` is "" where calls were not counted."""
    unsettled = any(judgement.unsettled for _, judgement in judged)
    retained = any(judgement.kind == "retained" for _, judgement in judged)
    if (intervals < 2 and unsettled) or (intervals == 0 and retained):
        return [TooFewReadings(unit)]
    return [BudgetSpent(unit)] if policy.too_short and unsettled else []


def doubts_about_steps(
    judged: Sequence[Judged], policy: Policy, state: JobState, climbs: Sequence[Climb]
) -> list[Doubt]:
    if policy.too_short and (state.rising or any(map(is_leaking, judged))):
        return [TooFewSteps()]
    if climbs:
        return list(climbs)
    return [TooFewSteps(began_late=True)] if state.cut_short and not state.ceilings else []


def doubts_about_visit(captures: int, judged: Sequence[Judged]) -> list[Doubt]:
    """Of `attach`, where there are no steps. `captures` were taken by time."""
    if captures <= INTERVALS:
        return [Glimpse(captures)]
    unproven = (each for each in judged if each.judgement.excuse in (Excuse.IN_USE, Excuse.EMPTIED_BEFORE))
    rising = (seen.series for seen, _ in unproven if seen.grows and seen.series)
    return [StillRising()] if any(sum(series.gains) >= MIN_SAMPLED_BYTES for series in rising) else []


def doubt_about_history(
    recorded: bool, events: int, loops: int, undecided: bool, judged: Sequence[Judged]
) -> TooLittleHistory | None:
    """About one device. `undecided` says that something was kept at each step, of too few to judge."""
    if not recorded:
        return TooLittleHistory("events")
    one_request = loops == 1 and any(seen.fact(Expected) == Expected("generating") for seen, _ in judged)
    return TooLittleHistory("steps", events) if not loops or undecided or one_request else None


def doubt_about_gains(judged: Sequence[Judged]) -> TooLittleHistory | None:
    """Where earlier snapshots stand in for a history."""
    return None if all(each.is_error for each in judged) else TooLittleHistory("snapshots")


def doubts_about_devices(doubts: Sequence[TooLittleHistory | None]) -> list[Doubt]:
    """A process often touches a second device once, which says nothing against the one that it works on."""
    idle = [doubt is not None and doubt.lacks != "snapshots" for doubt in doubts]
    kept = (doubt for doubt, is_idle in zip(doubts, idle, strict=True) if doubt and (all(idle) or not is_idle))
    return list(dict.fromkeys(kept)) if doubts else [TooLittleHistory("blocks")]
