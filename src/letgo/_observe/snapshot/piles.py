"""Finds the stacks whose blocks pile up over steps, and then go in a burst."""

from bisect import bisect_left
from collections import Counter, defaultdict
from collections.abc import Iterable, Sequence
from itertools import pairwise
from statistics import median_low

from letgo._judge.policy import MIN_BURST_STEPS
from letgo._model.history import NO_STACK
from letgo._observe.snapshot.accumulations import Accumulation
from letgo._observe.snapshot.loops import Loop
from letgo._observe.snapshot.trace import Trace

_SAMPLES = 8


def find_piles(trace: Trace, loops: Sequence[Loop], skip: set[int]) -> list[Accumulation]:
    found: dict[int, Accumulation] = {}
    stackless = set(trace.by_stack) == {NO_STACK}
    for loop in loops:
        shortest = min(after - before for before, after in pairwise(loop.marks))
        lingering = defaultdict(list)
        for allocation, (born, died) in enumerate(zip(trace.born, trace.died, strict=True)):
            if died - born > shortest and died < trace.end and born >= 0 and loop.step(died) - loop.step(born) >= 2:
                lingering[-trace.size[allocation] if stackless else trace.stack[allocation]].append(allocation)
        boundaries = _Boundaries(trace, loop)
        for key, blocks in lingering.items():
            if key in found or skip.intersection(blocks) or not (loop is loops[0] or key in loop.members):
                continue
            stack = trace.stack[blocks[0]]
            uses = [a for a in trace.by_stack[stack] if a >= trace.first or stack != NO_STACK]
            if stack == NO_STACK:
                sizes = {trace.size[allocation] for allocation in blocks}
                uses = [allocation for allocation in uses if trace.size[allocation] in sizes]
            if pile := _pile(trace, loop, [a for a in uses if a not in skip], blocks, boundaries):
                found[key] = pile
    return list(found.values())


def peak(trace: Trace, allocations: Iterable[int]) -> tuple[int, int]:
    """The most bytes of these that were alive at once, and the first event at which they were."""
    changes: Counter[int] = Counter()
    for allocation in allocations:
        changes[trace.born[allocation]] += trace.size[allocation]
        changes[trace.died[allocation]] -= trace.size[allocation]
    level, best = 0, (0, 0)
    for event in sorted(changes):
        level += changes[event]
        if level > best[0]:
            best = level, event
    return best


def _pile(
    trace: Trace, loop: Loop, uses: list[int], lingering: list[int], boundaries: "_Boundaries"
) -> Accumulation | None:
    freed = defaultdict(list)
    late = {loop.step(trace.died[allocation]) for allocation in lingering}
    for allocation in uses:
        if trace.died[allocation] < trace.end and (step := loop.step(trace.died[allocation])) in late:
            freed[step].append(allocation)
    births = {step: {loop.step(trace.born[a]) for a in blocks} for step, blocks in freed.items()}
    bursts = {step: freed[step] for step in sorted(freed) if len(births[step]) >= MIN_BURST_STEPS}
    # A queue frees one old block at each step, and all that it has when it is dropped.
    if not bursts or len(late) > 2 * len(bursts):
        return None
    rate = median_low(
        trace.bytes_of(a for a in blocks if trace.died[a] > trace.born[blocks[-1]])
        // (max(births[step]) - min(births[step]) + 1)
        for step, blocks in bursts.items()
    )
    resumed = trace.born[uses[-1]] > trace.died[next(iter(bursts.values()))[0]]
    deliberate = not (resumed or loop.training) or boundaries.explain(bursts)
    moment = peak(trace, uses)[1]
    return Accumulation("piles", uses, loop, frozenset(bursts), rate, moment, "outer_loop" if deliberate else "")


class _Boundaries:
    """Tells whether bursts fall where an outer loop turns: an epoch, a request, an accumulation window."""

    def __init__(self, trace: Trace, loop: Loop) -> None:
        self._trace, self._loop = trace, loop
        self._near: dict[int, Counter[int]] = {}
        self._steps: dict[int, int] = {}

    def explain(self, bursts: dict[int, list[int]]) -> bool:
        trace, loop = self._trace, self._loop
        # After the loop's last step, the history may end before the outer loop turns again.
        turns = [step for step in bursts if step < len(loop.marks)] or list(bursts)
        sample = turns[:: max(len(turns) // _SAMPLES, 1)]
        updates = {loop.step(event) for event in trace.history.optimizer_steps}
        if len(updates) <= len(loop.marks) / 2 and all(updates & {step - 1, step, step + 1} for step in sample):
            return True
        explained = 0
        for step in sample:
            # A training loop logs a few scalars now and then, which explains nothing.
            least = trace.bytes_of(bursts[step]) / 100 if loop.training else 0
            near = self._allocated_near(step)
            explained += (
                sum(size for stack, size in near.items() if self._steps_of(stack) <= 2 * len(bursts) + 2) > least
            )
        return explained >= 0.75 * len(sample)

    def _allocated_near(self, step: int) -> Counter[int]:
        if step not in self._near:
            trace, marks = self._trace, self._loop.marks
            sizes = self._near[step] = Counter()
            for allocation in trace.between(marks[step - 2], marks[step + 1] if step + 1 < len(marks) else trace.end):
                if trace.stack[allocation] not in self._loop.members:
                    sizes[trace.stack[allocation]] += trace.size[allocation]
        return self._near[step]

    def _steps_of(self, stack: int) -> int:
        if stack not in self._steps:
            trace, uses = self._trace, self._trace.by_stack[stack]
            self._steps[stack] = len({self._loop.step(trace.born[a]) for a in uses[bisect_left(uses, trace.first) :]})
        return self._steps[stack]
