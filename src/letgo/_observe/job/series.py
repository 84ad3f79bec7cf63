"""Observes a job's captures, and adds what its states know."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import replace

from letgo._judge import policy
from letgo._model import facts
from letgo._model.capture import Capture
from letgo._model.host import CHILDREN, RESIDENT
from letgo._model.job_state import BY_TIME, JobState
from letgo._model.observation import Observation
from letgo._model.series import Series
from letgo._observe.heap.captures import observe_changes, observe_objects
from letgo._observe.heap.heaps import Heaps
from letgo._observe.heap.resident import is_host_rise
from letgo._observe.trend import trend_of


def state_of(capture: Capture) -> JobState:
    return capture.job_state or JobState()


def series_in(captures: Sequence[Capture], reason: str) -> list[Capture]:
    """Older captures of the kind may have been kept for another purpose."""
    return [capture for capture in captures if capture.reason == reason][-policy.INTERVALS - 1 :]


def compared_states(series: Sequence[Capture]) -> list[JobState]:
    return [state_of(capture) for capture in series[-policy.INTERVALS - 1 :]]


def level_of(seen: Observation) -> str:
    """The level that rises with it. Small Python objects come from the interpreter's arenas, and not from malloc."""
    if seen.has(facts.InChildren):
        return CHILDREN
    return RESIDENT if seen.has(facts.ResidentRise, facts.PlainObjects) and seen.device == "cpu" else seen.device


def observe_series(heaps: Heaps) -> list[Observation]:
    """What grows, and garbage. The captures were all taken at steps, or all by time."""
    window, states = [heaps.captures[at] for at in heaps.compared], compared_states(heaps.captures)
    found = observe_changes(heaps, ignored=() if is_host_rise(_unseen_host_bytes(window)) else ("malloc",))
    timed = window[-1].reason == BY_TIME
    found = _with_history(found, list(map(state_of, window)), timed)
    return _without_copies(found) if timed else _with_swept(found, states)


def _without_copies(observations: list[Observation]) -> list[Observation]:
    """A capture by time may fall inside a call that copies a growing array, and the copy has no holder yet."""
    copied = Counter[str]()
    for seen in observations:
        if seen.grows and seen.cut and seen.cut.entries <= 1:
            copied[seen.device] += policy.MAX_COPY_RATIO * seen.bytes_held
    return [seen for seen in observations if not seen.has(facts.Unattributed) or seen.bytes_held > copied[seen.device]]


def observe_mid_step(series: Sequence[Capture], capture: Capture) -> tuple[list[Observation], list[int]]:
    """Compare a capture from inside a step with the series before it. Also gives the beat of each reading."""
    state, states, steps = state_of(capture), [*map(state_of, series)], [each.step for each in series]
    step = capture.step
    if series:  # the unfinished step counts as one
        more = max(1, state.steps - states[-1].steps)
        state, step = replace(state, beat=states[-1].beat + more), None if steps[-1] is None else steps[-1] + more
    heaps = Heaps([*series, capture], from_start=True, steps=[*steps, step])
    window = [[*states, state][at] for at in heaps.compared]
    timed = bool(series) and series[-1].reason == BY_TIME
    found = _with_history(observe_objects(heaps), window, timed)
    return found if timed else _with_swept(found, window), [each.beat for each in window]


def host_creep(series: Sequence[Capture]) -> int:
    """The steady rate of host memory that no buffer accounts for, where too little has piled up to judge it."""
    unseen = _unseen_host_bytes(series)
    trend = trend_of(unseen, policy.MIN_HOST_RATE)
    return trend.rate if trend.lasting and len(series) > policy.INTERVALS and not is_host_rise(unseen) else 0


def _unseen_host_bytes(window: Sequence[Capture]) -> Series:
    unseen = []
    for capture in window:
        taken = sum(counter.requested for counter in capture.counters if counter.allocator == "malloc")
        seen = sum(n.size for n in capture.graph.nodes if n.label.role == "buffer" and n.label.name == "cpu")
        unseen.append(taken - seen)
    return Series(tuple(state_of(capture).steps for capture in window), tuple(unseen))


def _with_history(observations: Sequence[Observation], states: Sequence[JobState], timed: bool) -> list[Observation]:
    """`states` are those of the compared captures."""
    first, last, found = states[0], states[-1], []
    for seen in observations:
        if seen.holder != "cycle" and not seen.suspect.recurs:
            continue
        if seen.series:  # by time, the beats tell how long each interval was
            seen = replace(seen, series=replace(seen.series, steps=tuple(state.beat for state in states)))
        ceiling, levels = last.ceilings.get(seen.fingerprint), {seen.device, level_of(seen)}
        low_rise = max(last.lows.get(level, 0) - first.lows.get(level, 0) for level in levels)
        found.append(
            seen.with_facts(
                facts.EmptiedBefore(ceiling) if ceiling else None,
                facts.GrewBefore() if seen.fingerprint in last.suspects else None,
                facts.Sampled(low_rise) if timed else None,
                facts.InServer() if first.serving and last.serving else None,
                facts.UnderConstruction() if timed and _is_unnamed_container(seen) else None,
            )
        )
    return found


def _is_unnamed_container(seen: Observation) -> bool:
    """Only the interpreter's stack refers to it. What an extension leaks is each object, and not one list of them."""
    root = seen.cut.root if seen.cut and seen.cut.marked and seen.holder == "unknown" else None
    return root is not None and root.label.type in ("list", "dict", "set", "tuple")


def with_end(observations: Sequence[Observation], series: Sequence[Capture], last: JobState) -> list[Observation]:
    """In a series by time, what had no holder and is gone by the `last` state belonged to a call, such as a fit."""
    first, top = state_of(series[0]).levels, state_of(series[-1]).levels
    gone = {name for name, level in last.levels.items() if 2 * level < first.get(name, 0) + top.get(name, 0)}
    return [
        seen.with_facts(facts.UnderConstruction())
        if seen.holder == "unknown" and gone & {seen.device, level_of(seen)} and not seen.has(facts.UnderConstruction)
        else seen
        for seen in observations
    ]


def _with_swept(observations: list[Observation], states: Sequence[JobState]) -> list[Observation]:
    """Raise the cycles' rates by the garbage that came and went between captures, which the counters saw go."""
    if len(states) < 2:
        return observations
    found, (before, after) = list(observations), states[-2:]
    least = policy.MIN_CYCLE_BYTES if after.collector_on else 0
    for device, swept in after.swept.items():
        rising = {at: seen for at, seen in enumerate(found) if seen.device == device and seen.trend.lasting}
        cycles = {at: seen for at, seen in rising.items() if seen.freed_by_gc and seen.bytes_held >= least}
        if not cycles or swept - states[0].swept.get(device, 0) < policy.MIN_CYCLE_BYTES:
            continue
        made = swept - before.swept.get(device, 0) + after.levels.get(device, 0) - before.levels.get(device, 0)
        made -= sum(s.series.gains[-1] for s in rising.values() if s.series and s.cut and s.holder != "cycle")
        total = sum(seen.bytes_held for seen in cycles.values())
        for at, seen in cycles.items():
            rate = made * seen.bytes_held // total // max(1, after.beat - before.beat)
            found[at] = replace(seen, trend=replace(seen.trend, rate=max(rate, seen.trend.rate)))
    return found
