"""Observes growth by trial, fold or epoch, which captures at evenly spaced steps mostly fall between."""

from collections.abc import Iterator, Sequence
from dataclasses import replace

from letgo._graph.index import GraphIndex
from letgo._graph.reachability import Reachability
from letgo._judge.policy import MIN_STAIR_BYTES
from letgo._model import facts
from letgo._model.capture import Capture
from letgo._model.graph import Edge
from letgo._model.observation import Observation
from letgo._model.series import Trend
from letgo._observe.heap.captures import observe_objects
from letgo._observe.heap.heaps import Heaps
from letgo._observe.job.series import state_of


def observe_stairs(captures: Sequence[Capture]) -> Iterator[Observation]:
    """One capture is from each stair. Trials differ in size and length, so the intervals' rates are not compared."""
    steps = (captures[-1].step or 0) - (captures[0].step or 0)
    by_trial = state_of(captures[-1]).trials > state_of(captures[0]).trials
    heaps = Heaps(captures, from_start=True, steps=[None] * len(captures), reaches=_without_rebound(captures))
    for seen in observe_objects(heaps):
        if seen.holder == "root" and seen.trend.lasting and seen.series and min(seen.series.gains) >= MIN_STAIR_BYTES:
            gains = seen.series.gains
            trend = Trend("lasting", max(1, sum(gains) // max(1, steps)))
            stairs = facts.Stairs(sum(gains) // len(gains), steps // len(gains), by_trial)
            yield replace(seen, trend=trend).with_facts(stairs)


def _without_rebound(captures: Sequence[Capture]) -> list[Reachability]:
    """A variable such as `model` still has the trial before, and would hide the newest entry of the pile."""
    graphs = [GraphIndex(capture.graph) for capture in captures]
    variables = list(map(_variables, graphs))
    reaches = []
    for at, links in enumerate(graphs):
        other = set(variables[at - 1 if at else 1].values())
        reaches.append(
            Reachability(links, without=[edge for edge, value in variables[at].items() if value not in other])
        )
    return reaches


def _variables(links: GraphIndex) -> dict[Edge, tuple[str, str, int]]:
    """Each one's scope, name and value. Arrays and lists are left out: those may grow by being rebound."""
    named = ((edge, links.nodes[edge.target]) for edge in links.edges if edge.via in ("global", "local"))
    return {
        e: (links.nodes[e.source].label.name, e.name, to.address)
        for e, to in named
        if to.label.role != "array" and to.label.type != "list"
    }
