"""Blocks that behave badly, and their grouping into one finding for each cause."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Literal

from letgo._observe.snapshot import phases
from letgo._observe.snapshot.loops import Loop
from letgo._observe.snapshot.trace import Trace

Pattern = Literal[
    "grows",  # more blocks are alive after each step
    "swells",  # a block is replaced by a larger one at each step
    "piles",  # blocks of many steps are freed at once
]
Excuse = Literal["", "levels_off", "replaces", "finished", "generating", "outer_loop", "graphs", "sweep"]


@dataclass(frozen=True)
class Suspect:
    pattern: Pattern
    allocations: Sequence[int]
    loop: Loop
    steps: frozenset[int]  # in which they were allocated; for piles, freed
    bytes_per_step: int
    moment: int  # the event at which they were counted
    excuse: Excuse = ""  # why it is no error


def by_cause(trace: Trace, suspects: Sequence[Suspect]) -> list[Suspect]:
    """One suspect for each line, except that a kept autograd graph keeps what many lines allocated."""
    lines = defaultdict(list)
    for suspect in suspects:
        line = trace.line(trace.stack[suspect.allocations[-1]])
        lines[line, suspect.pattern, suspect.excuse, id(suspect.loop), suspect.moment].append(suspect)
    in_step: dict[object, list[list[Suspect]]] = defaultdict(list)
    for key, group in lines.items():
        in_step[key[1:]].append(group)
    causes: list[Suspect] = []
    for groups in in_step.values():
        groups.sort(key=lambda group: -len(group[0].steps))
        leader = _leader(trace, groups)
        graph = [group for group in groups if _in_lockstep(group[0], leader)]
        activations = sum(_blocks_per_step(trace, s) for group in graph for s in group if _in_model(trace, s))
        if activations >= 2 or (activations and len(graph) >= 3):
            joined = set(map(id, graph))
            groups = [[s for group in graph for s in group], *(group for group in groups if id(group) not in joined)]
        causes += map(_joined, groups)
    return causes


def _leader(trace: Trace, groups: list[list[Suspect]]) -> Suspect:
    return next((group[0] for group in groups if _in_model(trace, group[0])), groups[0][0])


def _in_model(trace: Trace, suspect: Suspect) -> bool:
    return phases.in_module_call(trace.stacks[trace.stack[suspect.allocations[-1]]])


def _blocks_per_step(trace: Trace, suspect: Suspect) -> int:
    steps = [suspect.loop.step(trace.born[a]) for a in suspect.allocations if a >= trace.first]
    return round(len(steps) / len(set(steps))) if steps else 1


def _in_lockstep(one: Suspect, other: Suspect) -> bool:
    return len(one.steps ^ other.steps) <= 2


def _joined(group: list[Suspect]) -> Suspect:
    return replace(
        group[0],
        allocations=sorted(allocation for suspect in group for allocation in suspect.allocations),
        steps=frozenset().union(*(suspect.steps for suspect in group)),
        bytes_per_step=sum(suspect.bytes_per_step for suspect in group),
    )
