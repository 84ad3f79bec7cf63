"""Whether there is enough evidence to pass. A doubt makes a run with no error inconclusive."""

from collections.abc import Sequence

from letgo._judge.policy import INTERVALS, LONGEST_PERIOD, Policy
from letgo._judge.rules import is_leaking
from letgo._model.doubts import BudgetSpent, Climb, Doubt, TooFewReadings, TooFewSteps
from letgo._model.judgement import Judged
from letgo._model.logbook import Logbook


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


def doubts_about_steps(judged: Sequence[Judged], policy: Policy, log: Logbook, climbs: Sequence[Climb]) -> list[Doubt]:
    if policy.too_short and (log.rising or any(map(is_leaking, judged))):
        return [TooFewSteps()]
    if climbs:
        return list(climbs)
    return [TooFewSteps(began_late=True)] if log.cut_short and not log.ceilings else []
