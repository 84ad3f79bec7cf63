"""The evidence of a job besides its steps: what piled up with no step, and what grew by trial."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace

from letgo._judge.policy import INTERVALS, MIN_PILE_BYTES
from letgo._judge.rules import is_certain, judge
from letgo._model import facts
from letgo._model.capture import Capture
from letgo._model.host import device_levels
from letgo._model.job_state import AT_STEP, BY_TIME, CLOSING, JobState
from letgo._model.judgement import Judged
from letgo._model.observation import Observation
from letgo._model.use import Use
from letgo._observe.heap.gathered import observe_gathered
from letgo._observe.heap.heaps import Heaps
from letgo._observe.job.series import observe_series, series_in, state_of
from letgo._observe.job.stairs import observe_stairs
from letgo._observe.uses import with_uses
from letgo._pipeline.analysis import Analysis


def other_growth(captures: Sequence[Capture]) -> list[Observation]:
    """All that may grow outside the job's main series. `captures` are those of one process, oldest first."""
    state, found = state_of(captures[-1]), list[Observation]()
    if len(stairs := _taken_at(state.stairs, captures)) > INTERVALS:
        found += observe_stairs(stairs)
    latest = [each for each in series_in(captures, BY_TIME) if state_of(each).steps == state.steps]
    if state.steps and latest:
        found += observe_between(latest, captures)
    if kept := _taken_at(state.pile, captures):
        found += (seen.with_facts(facts.Earlier()) for seen in observe_between(kept, captures))
    closing = [each for each in captures if each.reason in CLOSING and each.graph.nodes]
    if closing and has_gathered(state_of(closing[-1])):
        found += _placed(_newly_gathered(Heaps(closing[-1:]), captures), closing[-1], captures)
    return found


def observe_between(series: Sequence[Capture], captures: Sequence[Capture]) -> list[Observation]:
    """`series` was taken by time, with no step among its captures."""
    return with_gathered(observe_series(Heaps(series, from_start=True)), series, captures)


def with_gathered(
    growing: Iterable[Observation], series: Sequence[Capture], captures: Sequence[Capture]
) -> list[Observation]:
    """The piles in a series by time: of the holders that grow in it, and those that its last capture shows alone."""
    found = [seen for seen in growing if seen.holder == "root"]
    return _placed([*found, *_newly_gathered(Heaps(series[-1:]), captures)], series[-1], captures)


def has_gathered(state: JobState) -> bool:
    """Whether a closing state leaves room for a pile that no step has seen."""
    last = {device: readings[-1][1] for device, readings in state.readings.items() if readings}
    return any(level - last.get(device, 0) >= MIN_PILE_BYTES for device, level in device_levels(state.levels).items())


def with_other_growth(analysis: Analysis, others: Iterable[Observation], uses: Mapping[str, Use]) -> Analysis:
    """Of several views of one holder, the error counts: the series' own if it has a rate, or else the largest."""
    chosen = {each.seen.fingerprint: each for each in analysis.judged}
    policy = replace(analysis.policy, too_short=False)
    for seen in with_uses(others, uses):
        new, old = Judged(seen, judge(seen, policy)), chosen.get(seen.fingerprint)
        if not new.is_error or (seen.has(facts.Earlier) and not is_certain(seen)):
            continue
        if not (old and old.is_error and (old.seen.bytes_per_call or old.seen.bytes_held >= seen.bytes_held)):
            chosen[seen.fingerprint] = new
    return replace(analysis, observations=[each.seen for each in chosen.values()])


def _taken_at(times: Sequence[float], captures: Sequence[Capture]) -> list[Capture]:
    return [capture for capture in captures if capture.time in times]


def _newly_gathered(heaps: Heaps, captures: Sequence[Capture]) -> list[Observation]:
    found = list(observe_gathered(heaps.reaches[-1]))
    stepped = [each for each in series_in(captures, AT_STEP) if each.time < heaps.captures[-1].time]
    if not found or not state_of(heaps.captures[-1]).steps:
        return found
    if not stepped:
        return []
    old = {seen.fingerprint for seen in observe_gathered(Heaps(stepped[-1:]).reaches[0])}
    return [seen for seen in found if seen.fingerprint not in old]


def _placed(found: Sequence[Observation], capture: Capture, captures: Sequence[Capture]) -> list[Observation]:
    """Say where they stand among the job's steps."""
    steps = state_of(capture).steps
    if not steps:
        return list(found)
    levels = device_levels(state_of(capture).levels)
    devices = {device for device, level in levels.items() if device != "cpu" and level} or {"cpu"}
    resumed = state_of(captures[-1]).steps > steps
    return [seen.with_facts(facts.BetweenSteps(steps, resumed, seen.device in devices)) for seen in found]
