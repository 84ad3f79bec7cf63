"""All the captures of one watched process, of whatever kind, as one report."""

from collections.abc import Sequence
from dataclasses import replace

from letgo._judge.evidence import doubts_about_steps, doubts_about_visit, is_too_short
from letgo._judge.policy import Policy
from letgo._judge.rules import is_leaking, is_worth_reporting, judge
from letgo._model.capture import Capture
from letgo._model.exhibits import Exhibits
from letgo._model.facts import Forecast, InLoaderWorker, Sampled, ThroughNative
from letgo._model.job_state import (
    AT_DETACH,
    AT_EXIT,
    AT_LOW_ROOM,
    AT_OOM,
    AT_STEP,
    BATCH,
    BY_TIME,
    CLOSING,
    JobState,
    OomEvent,
)
from letgo._model.judgement import Judged
from letgo._model.observation import Observation
from letgo._model.report import Culprit, Limit, Report
from letgo._model.suspect import Suspect
from letgo._observe.heap.captures import observe_changes
from letgo._observe.heap.copies import observe_copies
from letgo._observe.heap.heaps import Heaps
from letgo._observe.heap.holders import largest_holders
from letgo._observe.heap.host_account import whole_account
from letgo._observe.heap.timeline import timelines_of
from letgo._observe.job.coverage import late_climbs
from letgo._observe.job.forecast import steps_left
from letgo._observe.job.holders import other_holders
from letgo._observe.job.oom import as_when_raised, at_failure
from letgo._observe.job.series import compared_states, observe_mid_step, observe_series, series_in, state_of, with_end
from letgo._observe.lines import Culprits
from letgo._observe.uses import with_uses
from letgo._pipeline.analysis import Analysis, in_report_order, report_of
from letgo._pipeline.captures import base_report
from letgo._pipeline.oom import Blame
from letgo._pipeline.piles import other_growth, with_other_growth
from letgo._render.breakdowns import holder_breakdowns
from letgo._render.limits import NO_STEPS, limits_for


def examine_series(series: Sequence[Capture], with_source: bool = True) -> Analysis:
    """`series` was taken at steps, or all of it by time. Without `with_source`, its stored uses are left out."""
    heaps, states = Heaps(series, from_start=True), compared_states(series)
    policy = _policy(states[-1], [state.beat for state in states])
    found = with_uses(observe_series(heaps), series[-1].uses if with_source else {})
    return Analysis(base_report(heaps, "step"), found, policy, "step")


def _policy(state: JobState, beats: Sequence[int]) -> Policy:
    return Policy(collector_on=state.collector_on, too_short=is_too_short(beats), whole_job=True)


class Examination:
    """`captures` are oldest first. `analysis` is examine_series of their series, where the caller already has it."""

    def __init__(self, captures: Sequence[Capture], analysis: Analysis | None = None) -> None:
        self._latest = captures[-1]
        self._state = state_of(self._latest)
        self._series = series_in(captures, AT_STEP if self._state.steps else BY_TIME)
        failed = next(map(as_when_raised, reversed(series_in(captures, AT_OOM))), None)
        walked = [capture for capture in captures if capture.graph.nodes or capture.ledger]
        if self._series and not self._state.steps and walked[-1].reason == AT_EXIT:
            walked.pop()  # main()'s locals are gone by then
        self._shown = failed or (walked[-1] if walked else self._latest)
        heap = Heaps([self._shown])
        self._reach = heap.reaches[0]
        # Where the failure left no room for a capture, the one before it knew the holders.
        self._last_heap = Heaps(walked[-1:]).reaches[0] if walked and not self._shown.graph.nodes else self._reach
        analysis = (analysis or examine_series(self._series)) if self._series else _examine_alone(heap)
        if self._series and not self._state.steps and not failed and self._latest.reason in CLOSING:
            analysis = replace(analysis, observations=with_end(analysis.observations, self._series, self._state))
        if not failed or state_of(failed).steps < self._state.steps:
            analysis = with_other_growth(analysis, other_growth(captures), self._latest.uses)
        self._oom_event = state_of(failed).oom_event if failed else None
        if failed and self._oom_event:
            earlier = [capture for capture in captures if capture.time < failed.time]
            analysis = self._with_blame(analysis, earlier, failed, self._oom_event)
        reported = [each.seen for each in analysis.judged if is_worth_reporting(each)]
        if loader := self._state.loader:
            reported += observe_copies(self._shown.host, self._reach)
            reported = [seen.with_facts(InLoaderWorker(loader.count)) for seen in reported]
        self._analysis = replace(analysis, observations=reported)

    @property
    def suspects(self) -> list[Suspect]:
        return [each.seen.suspect for each in self._analysis.judged if each.is_error and not _has_line(each.seen)]

    def report(self, culprits: Culprits) -> Report:
        analysis, process = self._analysis, self._latest.process
        # A pile's own line gives way only to one that was seen to add to it.
        named = {seen.fingerprint for seen in analysis.observations if _has_line(seen)}
        culprits = {name: lines for name, lines in culprits.items() if name not in named or _is_observed(lines)}
        holders = list(largest_holders(self._last_heap, self._oom_event.device if self._oom_event else None))
        exhibits, observations = analysis.base.exhibits, list(analysis.observations)
        if self._shown.reason in (AT_STEP, BY_TIME, AT_LOW_ROOM) and self._latest.reason != AT_DETACH:
            exhibits = replace(exhibits, breakdowns=tuple(holder_breakdowns(holders, process.rank)))
        else:  # someone wants to know who holds what
            shown = self._blame.shown if self._oom_event else ()
            rest = largest_holders(self._reach, holders[0].device, shown) if shown and holders else holders
            observations += other_holders(rest, analysis.observations)
        limits = dict.fromkeys((*self._limits(), *analysis.base.limits, *self._shown.limits, *self._latest.limits))
        steps = self._state.steps
        subject = f"{steps:,} step{'s' * (steps > 1)}" if steps else "the program"
        base = Report(
            (), whole_account(self._shown, self._reach), (process,), tuple(limits), subject, exhibits, steps=steps
        )
        judged = in_report_order(replace(analysis, base=base, observations=observations).with_lines(culprits))
        if self._oom_event:
            judged.insert(0, self._failure([seen for seen, _ in judged], holders))
        elif self._series:
            judged = _with_forecasts(judged, state_of(self._series[-1]))
        return report_of(base, judged, BATCH if self._state.loader else "step")

    def _with_blame(
        self, analysis: Analysis, earlier: Sequence[Capture], failed: Capture, oom_event: OomEvent
    ) -> Analysis:
        """Add the leaks and the garbage that filled the device, at the size that they had then."""
        steps = state_of(failed).steps
        timed = [capture for capture in series_in(earlier, BY_TIME) if state_of(capture).steps == steps]
        before = timed if len(timed) > 1 else series_in(earlier, AT_STEP) or timed
        known = analysis.judged if self._series else []
        if before and before[-1].reason == BY_TIME and self._state.steps:
            known = [*known, *examine_series(before).judged]
        leaks = _leaks_at(failed, before, [each.seen for each in known if is_leaking(each)])
        went_on = not self._state.fatal and (self._latest.reason == AT_EXIT or self._state.steps > oom_event.step)
        self._blame = Blame(failed, self._reach, earlier, leaks, went_on)
        others = (seen for seen in analysis.observations if not self._blame.explains(seen))
        by_name = {seen.fingerprint: seen for seen in (*others, *self._blame.blamed)}
        # The chart goes on to the moment of the failure.
        timelines = timelines_of(Heaps([*before, failed], from_start=True), "step") if failed.graph.nodes else ()
        base = replace(analysis.base, exhibits=Exhibits(timelines)) if timelines else analysis.base
        return replace(analysis, base=base, observations=list(by_name.values()))

    def _failure(self, reported: Sequence[Observation], holders: Sequence[Observation]) -> Judged:
        seen = self._blame.failure(reported, holders, self._state)
        # No smaller than any other, so that it leads the report.
        seen = replace(seen, bytes_held=max(each.bytes_held for each in (seen, *reported)))
        return Judged(seen, judge(seen, self._analysis.policy))

    def _limits(self) -> Sequence[Limit]:
        state = self._state
        if self._oom_event and (state.fatal or self._oom_event.step == state.steps):
            return []
        if not state.steps:
            is_visit = self._latest.reason == AT_DETACH
            brief = doubts_about_visit(len(self._series), self._analysis.judged) if is_visit else ()
            return limits_for(brief) or [NO_STEPS]
        climbs = list(late_climbs(state, compared_states(self._series)))
        return limits_for(doubts_about_steps(self._analysis.judged, self._analysis.policy, state, climbs))


def _has_line(seen: Observation) -> bool:
    return any(line.evidence == "inferred" for line in seen.culprits)


def _is_observed(lines: Sequence[Culprit]) -> bool:
    return any(line.evidence == "observed" for line in lines[:1])


def _examine_alone(heap: Heaps) -> Analysis:
    """With no series, only garbage can be told from what is in use."""
    cycles = [seen.with_facts(Sampled()) for seen in observe_changes(heap)]
    return Analysis(base_report(heap, "step"), cycles, _policy(state_of(heap.captures[0]), ()), "step")


def _leaks_at(failed: Capture, before: Sequence[Capture], known: Sequence[Observation]) -> list[Observation]:
    """`known` are the leaks that the captures before it show by themselves."""
    state = state_of(failed)
    observations, beats = observe_mid_step(before, failed)
    # What is read later has still filled the device needlessly, unless it is a graph that training needs.
    graphs = with_uses((seen for seen in observations if seen.has(ThroughNative)), failed.uses)
    policy, then = _policy(state, beats), {seen.fingerprint: seen for seen in (*observations, *graphs)}
    leaks = {n: s for n, s in then.items() if s.holder == "cycle" or is_leaking(Judged(s, judge(s, policy)))}
    steps = max(0, state.steps - state_of(before[-1]).steps) if before else 0
    leaks |= {seen.fingerprint: at_failure(seen, then.get(seen.fingerprint), steps) for seen in known}
    return list(leaks.values())


def _with_forecasts(judged: Sequence[Judged], state: JobState) -> list[Judged]:
    errors, found = [each.seen for each in judged if each.is_error], []
    for each in judged:
        left = steps_left(errors, each.seen.device, state) if each.is_error and each.seen.bytes_per_call else None
        found.append(each if left is None else each._replace(seen=each.seen.with_facts(Forecast(state.steps, left))))
    return found
