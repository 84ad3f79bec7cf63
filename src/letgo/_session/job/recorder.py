"""A job's recorder: it stores each capture, analyses the series, starts the search for lines, and warns."""

import os
from collections.abc import Collection, Iterable, Mapping
from dataclasses import replace

from letgo._capture.children import with_children
from letgo._capture.copies import Copies
from letgo._capture.identity import this_process
from letgo._capture.process import read_counters, take_capture
from letgo._judge.policy import INTERVALS
from letgo._judge.rules import is_leaking
from letgo._model import _clock
from letgo._model.capture import Capture
from letgo._model.facts import Unattributed
from letgo._model.graph import Graph
from letgo._model.job_state import (
    AT_DETACH,
    AT_EXIT,
    AT_GAP,
    AT_LOW_ROOM,
    AT_OOM,
    AT_STAIR,
    AT_START,
    AT_STEP,
    BY_TIME,
    CLOSING,
    ON_REQUEST,
    Gap,
    GapCause,
    JobState,
    Role,
)
from letgo._model.observation import Observation
from letgo._model.report import Limit
from letgo._observe.heap.gathered import observe_gathered
from letgo._observe.heap.heaps import Heaps
from letgo._observe.job.coverage import late_climbs
from letgo._observe.job.series import compared_states, host_creep, level_of, series_in, state_of
from letgo._observe.job.stairs import observe_stairs
from letgo._observe.uses import with_uses
from letgo._pipeline.analysis import Analysis
from letgo._pipeline.job import examine_series
from letgo._pipeline.piles import has_gathered, with_gathered
from letgo._session.job.alerts import Alerts
from letgo._session.job.conclusion import conclude
from letgo._session.job.gaps import step_gaps
from letgo._session.job.inbox import send_record
from letgo._session.job.line_search import LineSearch
from letgo._session.job.piles import PileMemory
from letgo._session.job.schedule import URGENT_STEPS, ScheduleHints
from letgo._session.job.settings import Settings
from letgo._session.job.store import Store, TooLargeError
from letgo._session.job.sweeps import full_collections
from letgo._session.job.vitals import Vitals


class JobRecorder:
    def __init__(self, settings: Settings, role: Role, vitals: Vitals) -> None:
        self._key = f"{os.getpid()}x{os.urandom(2).hex()}"
        self._settings, self._role, self._vitals = settings, role, vitals
        self.store = Store(settings)
        self.gaps: dict[GapCause, Gap] = {}
        self.closing_limits: tuple[Limit, ...] = ()
        self._compared: list[JobState] = []  # of the last captures at steps
        self.line_search = LineSearch()
        self._alerts, self._piles, self._copies = Alerts(), PileMemory(), Copies()
        self._began = _clock.time()
        self._has_closed = self._was_traced = False
        self.captured_at = 0  # the anonymous bytes that were resident at the last walk
        self._last_reason = ""  # of the series that was last extended
        self._collections: dict[str, int] = {}  # by series, the full ones before its last capture
        self._growing: dict[str, tuple[int, int, int]] = {}  # fingerprint → bytes, bytes a beat, beat
        self._ceilings: dict[str, int] = {}

    @property
    def captures(self) -> list[Capture]:
        return self.store.load()

    def announce(self) -> None:
        """Tell the supervisor that the command is watched, so that it knows to expect a closing record."""
        state = JobState(self._settings.job, self._key, role=self._role)
        send_record(
            self._settings.inbox, Capture(Graph(), this_process(), time=_clock.time(), reason=AT_START, job_state=state)
        )

    def note_gap(self, gap: Gap) -> bool:
        """Whether it is the first for its cause. Any thread may call this."""
        return self.gaps.setdefault(gap.cause, gap) is gap

    def extend_series(self, reason: str, state: JobState) -> ScheduleHints:
        self._end_search_round(last=True)
        collections = full_collections()
        capture = self._take(reason, replace(state, suspects=tuple(self._growing)))
        capture = replace(capture, collected=self._collections.get(reason, collections) != collections)
        self._collections[reason], self._last_reason = collections, reason
        self.store.save(capture)  # before the analysis, during which the job may be killed
        captures = self.store.load(but=capture)
        series = [
            each for each in series_in(captures, reason) if reason == AT_STEP or state_of(each).steps == state.steps
        ]
        analysis = examine_series(series, with_source=False)
        piles = with_gathered(analysis.observations, series, captures) if reason == BY_TIME else []
        self._piles.read_uses(piles or analysis.observations)
        analysis = replace(analysis, observations=with_uses(analysis.observations, self._piles.uses))
        certain = self._piles.note_piles(piles, series)
        captures[-1] = self._with_memory(capture)
        if reason == AT_STEP:
            self._compared = compared_states(series)
        leaking = [each.seen for each in analysis.judged if is_leaking(each)]
        rates = {seen.fingerprint: _rate(seen) for seen in leaking}
        if reason == BY_TIME and state.serving and self._was_traced:  # which slows a server as if no requests came
            self._growing = {}
        self._note_ceilings(analysis, rates, state.beat)
        traced = [s for s in analysis.observations if s.fingerprint in rates or _is_pressing(s, series)]
        self.line_search.begin(list({seen.fingerprint: seen.suspect for seen in (*certain, *traced)}.values()))
        self._was_traced = self.line_search.active
        if reason == BY_TIME and self.line_search.ownerless:
            self._read_lines()
            analysis = replace(analysis, observations=with_uses(analysis.observations, self._piles.uses))
            captures[-1] = self._with_memory(replace(capture, culprits=dict(self.line_search.culprits)))
        self._conclude(captures, analysis if reason == AT_STEP or not state.steps else None)
        return ScheduleHints(
            suspicious=bool(leaking),
            leaks=_by_device([seen for seen in leaking if seen.holder != "cycle"], rates),
            cycles=any(seen.holder == "cycle" for seen in leaking),
            traced=any(map(self.line_search.has_seen, rates)),
            creep=host_creep(series) if reason == AT_STEP else 0,
            unowned=any(seen.has(Unattributed) for seen in analysis.observations),
            room=state.room,
        )

    def extend_stairs(self, step: int) -> None:
        stairs = self._vitals.stairs
        if stairs.is_empty:  # the series by steps has a capture from the stair before
            earlier = [each for each in series_in(self.store.load(), AT_STEP) if (each.step or 0) <= stairs.before]
            for each in earlier[-1:]:
                stairs.add(each.step or 0, each.time)
        capture = self._take(AT_STAIR, self._vitals.state(step))
        stairs.add(step, capture.time)
        capture = replace(capture, job_state=replace(state_of(capture), stairs=stairs.times(step)))
        self.store.save(self._with_memory(capture))
        captures = self.store.load(but=capture)
        if len(stairs.kept) > INTERVALS:
            rising = list(observe_stairs([each for each in captures if each.time in stairs.kept]))
            self._piles.read_uses(rising)
        self._conclude([*captures[:-1], self._with_memory(capture)])

    def end_round(self) -> None:
        """End a round of tracing, and store the lines that it found with the newest capture."""
        known = dict(self.line_search.culprits)
        self._end_search_round()
        if (self.line_search.culprits != known or not self.line_search.active) and (captures := self.store.load()):
            captures[-1] = replace(captures[-1], culprits=dict(self.line_search.culprits), conclusion=None)
            self._conclude([*captures[:-1], self._with_memory(captures[-1])])

    def forgive_stall(self, gaps_before: Collection[GapCause]) -> None:
        """Steps have resumed, so what found no room in the stall was one step's peak or an evaluation, and has gone."""
        if "capture_failed" not in gaps_before:
            self.gaps.pop("capture_failed", None)

    def drop_series(self, reasons: Iterable[str]) -> None:
        self.line_search.abandon()
        self._piles.on_steps_resumed()
        self._pin()
        for reason in reasons:
            self.store.keep(reason, 0)

    def capture(self, reason: str, step: int) -> Capture:
        """A capture outside the series."""
        self._end_search_round(last=True)
        for gap in step_gaps(self._settings, step) if self._vitals.is_ending else ():
            self.note_gap(gap)
        state, limits = self._vitals.state(step), self.closing_limits
        # At exit main()'s locals are gone, so earlier captures say more, except of what piled up after them.
        heap = reason != AT_EXIT or not self.store or any(late_climbs(state, self._compared)) or has_gathered(state)
        if reason == AT_DETACH and self._last_reason == BY_TIME and not step:  # that one was taken just now
            heap = False
        try:
            capture = self._take(reason, state, heap)
        except MemoryError:
            if reason == ON_REQUEST:  # no verdict rests on it
                limits = (*limits, Limit("capture_failed", "The host had no memory left for a capture."))
            else:
                self.note_gap(Gap("capture_failed", state.steps))
            capture = self._take(reason, state, heap=False)
        if self.store.failure:
            message = f"Some captures could not be written ({self.store.failure}), and were judged in memory."
            limits = (*limits, Limit("captures_not_written", message))
        capture = replace(capture, limits=(*capture.limits, *limits))
        if reason in CLOSING and capture.graph.nodes and not state.fatal:
            self._piles.read_uses(list(observe_gathered(Heaps([capture]).reaches[0])))
            capture = self._with_memory(capture)
        self.store.save(capture)
        self._has_closed |= reason in CLOSING and self.store.path_of(capture) is not None
        if reason != AT_OOM:  # its exception is waiting
            self._conclude(self.store.load(but=capture))
        return capture

    def capture_low_room(self, step: int, room: int) -> bool:
        """Whether there was room for it. No verdict rests on it, and its analysis can wait until it is needed."""
        state = self._vitals.state(step)
        try:
            self.store.save(self._take(AT_LOW_ROOM, replace(state, room={**state.room, "cpu": room})))
        except (MemoryError, TooLargeError):
            return False
        return True

    def record_gaps(self, step: int) -> None:
        """At once, since the process may not live to say why it was not watched."""
        if not self._has_closed:  # then only its analysis failed, and the supervisor does that again
            self.store.save(self._take(AT_GAP, self._vitals.state(step), heap=False))

    def _end_search_round(self, last: bool = False) -> None:
        self.line_search.end_round(last)
        self._read_lines()

    def _read_lines(self) -> None:
        if self._last_reason == BY_TIME:
            self._piles.read_lines(self.line_search.ownerless)

    def _take(self, reason: str, state: JobState, heap: bool = True) -> Capture:
        step = None if reason == BY_TIME else state.steps
        if heap:
            capture = with_children(take_capture(reason, step, is_dying=self._vitals.died_of_oom))
            self.captured_at = capture.host.anonymous if capture.host else 0
            capture = self._copies.measured(capture) if state.loader else capture
        else:
            capture = Capture(Graph(), counters=read_counters(), time=_clock.time(), step=step, reason=reason)
        state = replace(state, job=self._settings.job, key=self._key, began=self._began, role=self._role)
        state = replace(state, ceilings=dict(self._ceilings), gaps=tuple(self.gaps.values()))
        capture = replace(capture, process=this_process(), job_state=state, culprits=dict(self.line_search.culprits))
        return self._with_memory(capture)

    def _with_memory(self, capture: Capture) -> Capture:
        """With what is known of growing holders by now."""
        self._pin()
        return replace(
            capture, uses=dict(self._piles.uses), job_state=replace(state_of(capture), pile=self._piles.times)
        )

    def _pin(self) -> None:
        self.store.pinned = {*self._piles.times, *self._vitals.stairs.kept}

    def _conclude(self, captures: list[Capture], analysis: Analysis | None = None) -> None:
        latest, report = captures[-1], conclude(captures, analysis)
        self.store.save(replace(latest, conclusion=report))
        counts = latest.reason == (AT_STEP if state_of(latest).steps else BY_TIME)
        if counts and not self.line_search.active:
            self._alerts.review(report, latest)

    def _note_ceilings(self, analysis: Analysis, rates: Mapping[str, int], beat: int) -> None:
        """What was emptied once, as at the end of an epoch, is no leak until it outgrows what it reached."""
        rising = {seen.fingerprint: seen for seen in analysis.observations}
        for name, (held, rate, then) in self._growing.items():
            if name not in rising:
                self._ceilings[name] = max(self._ceilings.get(name, 0), held + rate * max(0, beat - then))
        self._growing = {
            name: (rising[name].bytes_held, rate, beat)
            for name, rate in rates.items()
            if rising[name].holder != "cycle"
        }


def _rate(seen: Observation) -> int:
    """In bytes a beat."""
    if seen.bytes_per_call or seen.holder == "cycle" or not (seen.series and seen.cut):
        return seen.bytes_per_call or 0
    return int(seen.series.rates[-1])


def _is_pressing(seen: Observation, series: list[Capture]) -> bool:
    """It has risen only once, but the device would be full before it could be confirmed."""
    state = state_of(series[-1])
    room = state.room.get(seen.device)
    return seen.suspect.recurs and room is not None and seen.bytes_held * URGENT_STEPS > room * state.beat


def _by_device(leaks: list[Observation], rates: Mapping[str, int]) -> dict[str, tuple[int, int]]:
    totals: dict[str, tuple[int, int]] = {}
    for seen in leaks:
        level = level_of(seen)
        rate, held = totals.get(level, (0, 0))
        totals[level] = rate + rates[seen.fingerprint], held + seen.bytes_held
    return totals
