"""Finds the stacks that have more alive after each step."""

from bisect import bisect_left, bisect_right
from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import replace
from itertools import pairwise
from statistics import median_low

from letgo._judge.policy import MIN_IRREGULAR_STEPS, MIN_KEPT_STEPS, MIN_LOOP_STEPS
from letgo._model.facts import Purpose
from letgo._model.history import NO_STACK
from letgo._observe.snapshot import phases
from letgo._observe.snapshot.accumulations import Accumulation
from letgo._observe.snapshot.loops import Loop
from letgo._observe.snapshot.trace import Trace


class GrowthSearch:
    """Looks at what is alive at one moment: the snapshot's, or a failed request's."""

    def __init__(self, trace: Trace, loops: Sequence[Loop], moment: int) -> None:
        self._trace, self._loops, self._moment = trace, loops, moment
        # Freed in the history and allocated before it, so their stacks are unknown.
        self._orphans = [a for a in range(trace.first) if trace.died[a] <= moment]
        self._explained: set[int] = set()  # stacks whose rise is accounted for already
        self.undecided = False  # something has a block from each step, and there are too few steps to tell

    def find(self, skip: set[int]) -> list[Accumulation]:
        trace = self._trace
        survivors = defaultdict(list)
        self._explained = {trace.stack[allocation] for allocation in skip}
        for allocation in trace.alive(self._moment):
            if allocation not in skip and (allocation >= trace.first or trace.stack[allocation] != NO_STACK):
                survivors[trace.stack[allocation]].append(allocation)
        found, rest = [], defaultdict(list)
        for stack, kept in survivors.items():
            if rises := list(self._in_stack(stack, kept)):
                found += rises
            elif stack != NO_STACK:
                rest[trace.line(stack)].append(stack)
        # One line may be reached along many paths, each of them rare: a warm-up, or a server's handlers.
        leaking = {trace.line(trace.stack[s.allocations[-1]]): i for i, s in enumerate(found) if s.pattern == "grows"}
        for line, stacks in rest.items():
            kept = sorted(allocation for stack in stacks for allocation in survivors[stack])
            if line in leaking:
                found[leaking[line]] = self._widened(found[leaking[line]], kept)
            elif stacks[1:]:
                uses = [allocation for stack in stacks for allocation in trace.by_stack[stack]]
                found += filter(None, [self._grows(kept, uses)])
        return found

    def _in_stack(self, stack: int, kept: list[int]) -> Iterator[Accumulation]:
        trace, uses = self._trace, self._trace.by_stack[stack]
        if stack != NO_STACK:
            yield from filter(None, [self._grows(kept, uses) or self._swells(stack, kept)])
            return
        # Without a stack, only the size tells a leak from the gradients around it.
        by_size = defaultdict(list)
        for allocation in uses[bisect_left(uses, trace.first) :]:
            by_size[trace.size[allocation]].append(allocation)
        alive = set(kept)
        for size in dict.fromkeys(trace.size[allocation] for allocation in kept):
            yield from filter(None, [self._grows([a for a in by_size[size] if a in alive], by_size[size])])

    def _widened(self, rise: Accumulation, others: list[int]) -> Accumulation:
        sizes = {self._trace.size[allocation] for allocation in rise.allocations}
        alike = [allocation for allocation in others if self._trace.size[allocation] in sizes]
        return replace(rise, allocations=sorted([*rise.allocations, *alike]))

    def _grows(self, kept: list[int], uses: list[int]) -> Accumulation | None:
        trace, moment = self._trace, self._moment
        recent = kept[bisect_left(kept, trace.first) :]
        if len(recent) < MIN_LOOP_STEPS:
            return None
        explained = None
        for loop in self._loops:
            if loop is not self._loops[0] and trace.stack[recent[-1]] not in loop.members:
                continue
            sizes: dict[int, int] = defaultdict(int)
            for allocation in recent:
                sizes[loop.step(trace.born[allocation])] += trace.size[allocation]
            steps = list(sizes)
            if len(steps) < MIN_LOOP_STEPS:
                continue
            if len(steps) < MIN_KEPT_STEPS and len(kept) < 3 * len(recent):
                self.undecided |= len(loop.marks) <= MIN_KEPT_STEPS and len(steps) >= len(loop.marks)
                continue
            # A block is overdue once it has outlived, by a margin, every block of its kind that was freed.
            ages = (trace.died[a] - trace.born[a] for a in uses if a >= trace.first and trace.died[a] <= moment)
            due = moment - max(ages, default=0) * 3 // 2
            overdue = sorted({loop.step(trace.born[a]) for a in recent if trace.born[a] < due})
            if len(overdue) < 2:
                continue
            purpose = (
                self._purpose(loop, recent, steps) if _lasts(overdue, loop.step(due), len(steps)) else "levels_off"
            )
            rise = Accumulation("grows", kept, loop, frozenset(steps), _rate(sizes), moment, purpose)
            if not purpose:
                return rise
            explained = explained or rise
        return explained

    def _purpose(self, loop: Loop, recent: list[int], steps: list[int]) -> Purpose:
        trace = self._trace
        size = median_low(trace.size[allocation] for allocation in recent)
        spread = {trace.size[allocation] for allocation in recent}
        replaced = [
            step
            for a in self._orphans
            if (trace.size[a] in spread or (len(spread) > len(steps) / 2 and size / 2 <= trace.size[a] <= size * 2))
            and (step := loop.step(trace.died[a])) > 1
        ]
        if len(replaced) >= len(recent) / 2 and len(set(replaced)) >= len(steps) / 2:
            return "replaces"
        if loop.generating:
            return "generating"
        return "finished" if not loop.training and self._finished(loop, recent) else ""

    def _finished(self, loop: Loop, recent: list[int]) -> bool:
        """The loop ran once and the program moved on, or joined the blocks into one."""
        trace, start, stop = self._trace, loop.marks[0], loop.marks[-1]
        others = [other.marks[: other.step(self._moment)] for other in self._loops if other is not loop]
        if any(bisect_right(marks, stop) - bisect_right(marks, start) >= 2 for marks in others):
            return False
        total = trace.bytes_of(recent)
        joined = any(0.9 * total <= trace.size[a] <= total for a in trace.between(stop, self._moment))
        return joined or any(len(marks) - bisect_right(marks, stop) >= MIN_LOOP_STEPS for marks in others)

    def _swells(self, stack: int, kept: list[int]) -> Accumulation | None:
        """`history = torch.cat([history, new])`"""
        trace = self._trace
        loop = next((loop for loop in self._loops if stack in loop.members), None)
        if loop is None or loop.step(self._moment) < MIN_IRREGULAR_STEPS or stack in self._explained:
            return None
        if not self._larger_at_last(stack):
            return None
        marks = loop.marks[: loop.step(self._moment)]
        changes = [0] * (len(marks) + 1)
        for allocation in trace.by_stack[stack]:
            changes[bisect_right(marks, trace.born[allocation])] += trace.size[allocation]
            changes[bisect_right(marks, trace.died[allocation])] -= trace.size[allocation]
        rises = changes[2:-1]  # the first sample may lack a block from before the history
        if min(rises) < 0 or sum(map(bool, rises)) < 0.7 * len(rises) or not any(rises[-2:]):
            return None
        frames = trace.stacks[stack]
        purpose: Purpose = ""
        if not loop.training and (phases.in_module_call(frames) or loop.generating):
            purpose = "generating"
        elif sum(map(self._larger_at_last, loop.members)) > max(len(loop.members) / 2, 2):
            purpose = "sweep"
        steps = frozenset(range(len(marks)))
        return Accumulation("swells", kept, loop, steps, sum(rises) // len(rises), self._moment, purpose)

    def _larger_at_last(self, stack: int) -> bool:
        trace = self._trace
        uses = trace.by_stack.get(stack, [])
        third = len(uses) // 3 or 1
        return bool(uses) and trace.bytes_of(uses[-third:]) > 1.02 * trace.bytes_of(uses[:third])


def _rate(sizes: dict[int, int]) -> int:
    """Bytes per step, from the bytes that each step left. The first may hold state too, and the last be unfinished."""
    steps = list(sizes)[:-1]
    kept = [sizes[step] for step in steps[1:]]
    usual = median_low(kept)
    total = usual * len(kept) if kept.count(usual) > 0.75 * len(kept) else sum(kept)
    return total // (steps[-1] - steps[0])


def _lasts(steps: list[int], last: int, count: int) -> bool:
    """Whether blocks are still being kept at the end, and not much more rarely than at first."""
    gaps = [after - before for before, after in pairwise(steps)]
    if max(gaps) > 2 * min(gaps) and count < MIN_IRREGULAR_STEPS:
        return False
    early = bisect_right(steps, (steps[0] + last) / 2)
    return last - steps[-1] <= 1.5 * max(gaps) + 1 and len(steps) - early + 1 >= 0.5 * early
