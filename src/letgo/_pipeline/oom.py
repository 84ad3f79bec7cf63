"""Shares out the memory at a job's failed request among leaks, piles, garbage and what was held without need."""

from collections.abc import Sequence
from dataclasses import replace

from letgo._graph.reachability import Reachability
from letgo._judge.oom import is_to_blame, oom_cause
from letgo._model.capture import Capture
from letgo._model.excess import Changes, Excess
from letgo._model.facts import FailedRequest, FilledDevice, Sampled
from letgo._model.job_state import AT_STEP, JobState, OomEvent
from letgo._model.observation import Observation
from letgo._observe.heap.account import account_of
from letgo._observe.job.oom import observe_failure, shortage_of
from letgo._observe.job.series import state_of
from letgo._observe.oom.changes import changes_since
from letgo._observe.oom.comprehensions import find_comprehension_pile
from letgo._observe.oom.graphs import find_needless_graph
from letgo._observe.oom.past_use import find_held_past_use
from letgo._observe.oom.piles import Pile, find_piles
from letgo._observe.oom.scene import Scene
from letgo._observe.oom.working import ends_in, is_working_set
from letgo._tracing.sources import source_as_run


class Blame:
    """`leaks` are those that a series of captures showed. `went_on` says that the program got over the failure."""

    def __init__(
        self, failed: Capture, reach: Reachability, earlier: Sequence[Capture], leaks: list[Observation], went_on: bool
    ) -> None:
        state = state_of(failed)
        assert state.oom_event
        self._reach, self._earlier, self._went_on = reach, earlier, went_on
        account = account_of(failed, reach).get(state.oom_event.device) if failed.graph.nodes else None
        self._oom_event = oom_event = (
            _with_totals(state.oom_event, account.allocated, account.reserved) if account else state.oom_event
        )
        self._scene = scene = Scene(reach, oom_event, lambda file: source_as_run(file, state.began))
        piles, self._in_use = ([], set[int]()) if went_on else find_piles(scene, earlier)
        if not (piles or went_on) and (pile := find_comprehension_pile(scene)):
            piles = [pile]
        self._piled = {at for pile in piles for at in pile.buffers}
        bare = shortage_of(oom_event, (), reach)
        self._excesses = dict(_excesses(scene, self._piled, bare.missing + bare.requested))
        leaks = _with_piles([seen for seen in leaks if not self.explains(seen)], piles, scene)
        sizes = {excess.cause: excess.size for excess in self._excesses}
        self._shortage = replace(
            shortage_of(oom_event, leaks, reach),
            past_use=sizes.get("held_past_use", 0),
            needless=sizes.get("needless_graph", 0),
            examined=bool(failed.graph.nodes),
        )
        self._can_replay = "torch" in failed.process.versions
        self.blamed = [seen.with_facts(FilledDevice()) for seen in leaks if self._is_to_blame(seen)]

    @property
    def excess(self) -> Excess | None:
        """The one that is the cause."""
        return next((each for each in self._excesses if each.cause == oom_cause(self._shortage)), None)

    @property
    def shown(self) -> set[int]:
        """The buffers that the failure's finding, or the leaks that it blames, account for."""
        return self._excesses[self.excess] if self.excess else self._piled if self.blamed else set()

    def explains(self, rise: Observation) -> bool:
        """Whether the failure shows that it is no leak. What nothing reads again, like a checkpoint, has stopped."""
        if not (rise.grows and rise.cut and rise.cut.path) or ends_in(self._scene, rise, self._piled):
            return False
        names = {name for excess in self._excesses if excess.why == "dead" for name in excess.names}
        # A container of graphs would grow without them too.
        unneeded = (each for excess, each in self._excesses.items() if excess.why or rise.cut.entries <= 1)
        return rise.cut.path[0].name in names or (
            rise.has(Sampled) and is_working_set(self._scene, rise, self._in_use.union(*unneeded))
        )

    def failure(self, reported: Sequence[Observation], holders: Sequence[Observation], latest: JobState) -> Observation:
        oom_event, blamed = self._oom_event, list(filter(self._is_to_blame, reported))
        request = FailedRequest(
            self._shortage,
            handled=self._went_on and not blamed,
            later_steps=latest.steps - oom_event.step,
            number=oom_event.count,
            count=(latest.oom_event or oom_event).count,
            blamed=tuple(blamed),
            excesses=tuple(self._excesses),
            changes=self._changes(holders),
            has_source=self._scene.has_source,
            can_replay=self._can_replay,
        )
        return observe_failure(oom_event, request, blamed, self.excess)

    def _is_to_blame(self, seen: Observation) -> bool:
        return is_to_blame(seen, self._shortage, self._oom_event.device)

    def _changes(self, holders: Sequence[Observation]) -> Changes | None:
        steps = [capture for capture in self._earlier if capture.reason == AT_STEP and capture.graph.nodes]
        if not (steps and holders and self._shortage.examined):
            return None
        return changes_since(steps[-1], self._reach, holders, self._oom_event.step)


def _with_totals(oom_event: OomEvent, allocated: int, reserved: int) -> OomEvent:
    """The account's totals in place of the allocator's, which on the host include the interpreter's own memory."""
    cap = None if oom_event.cap is None else oom_event.cap + reserved - oom_event.reserved
    return replace(oom_event, allocated=allocated, reserved=reserved, cap=cap)


def _excesses(scene: Scene, claimed: set[int], wanted: int) -> list[tuple[Excess, set[int]]]:
    """A graph in a dead variable is of both kinds, and goes to the one that explains more."""
    stale, graph = find_held_past_use(scene, claimed, wanted), find_needless_graph(scene, claimed)
    if stale and graph and stale[1] & graph[1]:
        if graph[0].size > stale[0].size:
            stale = find_held_past_use(scene, claimed | graph[1], wanted)
        else:
            graph = find_needless_graph(scene, claimed | stale[1])
    return [found for found in (stale, graph) if found]


def _with_piles(leaks: Sequence[Observation], piles: Sequence[Pile], scene: Scene) -> list[Observation]:
    """A pile that the series showed too takes its name and its rate from there."""
    rest, found = list(leaks), []
    for seen, buffers in piles:
        same = [one for one in rest if one.fingerprint == seen.fingerprint or ends_in(scene, one, buffers)]
        rest = [one for one in rest if one not in same]
        if same:
            seen = replace(seen, fingerprint=same[0].fingerprint, series=same[0].series, trend=same[0].trend)
        found.append(seen)
    return [*rest, *found]
