"""Blocks that accumulate over steps, and their grouping by cause."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Literal

from letgo._model.facts import Purpose
from letgo._observe.snapshot import phases
from letgo._observe.snapshot.loops import Loop
from letgo._observe.snapshot.trace import Trace

Pattern = Literal[
    "grows",  # more blocks are alive after each step
    "swells",  # a block is replaced by a larger one at each step
    "piles",  # blocks of many steps are freed at once
]


@dataclass(frozen=True)
class Accumulation:
    pattern: Pattern
    allocations: Sequence[int]
    loop: Loop
    steps: frozenset[int]  # in which they were allocated; for piles, freed
    rate: int  # bytes per step
    moment: int  # the event at which they were counted
    purpose: Purpose = ""  # what the program seems to keep them for


def by_cause(trace: Trace, accumulations: Sequence[Accumulation]) -> list[Accumulation]:
    """One for each line, except that a kept autograd graph keeps what many lines allocated."""
    lines = defaultdict(list)
    for each in accumulations:
        line = trace.line(trace.stack[each.allocations[-1]])
        lines[line, each.pattern, each.purpose, id(each.loop), each.moment].append(each)
    in_step: dict[object, list[list[Accumulation]]] = defaultdict(list)
    for key, group in lines.items():
        in_step[key[1:]].append(group)
    causes: list[Accumulation] = []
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


def _leader(trace: Trace, groups: list[list[Accumulation]]) -> Accumulation:
    return next((group[0] for group in groups if _in_model(trace, group[0])), groups[0][0])


def _in_model(trace: Trace, each: Accumulation) -> bool:
    return phases.in_module_call(trace.stacks[trace.stack[each.allocations[-1]]])


def _blocks_per_step(trace: Trace, each: Accumulation) -> int:
    steps = [each.loop.step(trace.born[a]) for a in each.allocations if a >= trace.first]
    return round(len(steps) / len(set(steps))) if steps else 1


def _in_lockstep(one: Accumulation, other: Accumulation) -> bool:
    """The history may begin and end in the middle of a step."""
    return len(one.steps ^ other.steps) <= 2


def _joined(group: list[Accumulation]) -> Accumulation:
    return replace(
        group[0],
        allocations=sorted(allocation for each in group for allocation in each.allocations),
        steps=frozenset().union(*(each.steps for each in group)),
        rate=sum(each.rate for each in group),
    )
