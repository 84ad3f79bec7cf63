"""Finds a program's steps in its allocations.

Much repeats in a trace that is not a step: layers in a forward pass, parameters in an optimizer, weights being
loaded. So a repeating stack marks steps only if the frames that stand still between its repeats are none of these.
"""

from bisect import bisect_right
from collections import Counter, defaultdict
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from itertools import groupby, pairwise
from statistics import median_low

from letgo._judge.policy import LONGEST_PERIOD, MIN_IRREGULAR_STEPS, MIN_LOOP_STEPS
from letgo._model.history import NO_STACK, Stack
from letgo._model.stacks import is_plumbing
from letgo._observe.snapshot import phases
from letgo._observe.snapshot.trace import Trace

MAX_LOOPS, MAX_CANDIDATES, MAX_SAMPLES = 4, 400, 32


@dataclass(frozen=True)
class Loop:
    marks: Sequence[int]  # one event in each step
    members: frozenset[int]  # the stacks that allocate in most of its steps
    training: bool = False
    generating: bool = False  # its steps are the tokens of one call

    def step(self, event: int) -> int:
        return bisect_right(self.marks, event)


def find_loops(trace: Trace) -> list[Loop]:
    """The training loop first, if there is one; then others, such as evaluation or serving."""
    loops = [_loop(trace, marks, training=True)] if (marks := _training_marks(trace)) else []
    candidates = _candidates(trace)
    while len(loops) < MAX_LOOPS:
        if loops:
            candidates = [(stack, uses) for stack, uses in candidates if not _follows(trace, loops[-1], stack, uses)]
        best = _best_marker(trace, candidates, first=not loops)
        if best is None:
            break
        loops.append(best)
    return loops


def _follows(trace: Trace, loop: Loop, stack: int, uses: list[int]) -> bool:
    """Whether a stack repeats only because a known loop does, in all of its steps or in some."""
    if stack in loop.members:
        return True
    return len({loop.step(trace.born[allocation]) for allocation in uses}) > len(uses) / 2


def _training_marks(trace: Trace) -> Sequence[int]:
    options = [_calls(trace, phases.optimizer_call), trace.history.optimizer_steps, _calls(trace, phases.backward_call)]
    best = next((marks for marks in options if len(marks) >= MIN_IRREGULAR_STEPS), max(options, key=len))
    return best if len(best) >= MIN_LOOP_STEPS else ()


def _calls(trace: Trace, call_of: Callable[[Stack], Stack]) -> Sequence[int]:
    """When the most frequent such call began. One call is an unbroken run of allocations."""
    calls: dict[Stack, list[int]] = defaultdict(list)
    for stack, allocations in trace.by_stack.items():
        if call := call_of(trace.stacks[stack]):
            calls[call] += allocations
    starts = (
        [trace.born[b] for a, b in pairwise([-2, *sorted(filter(trace.first.__le__, allocations))]) if b > a + 1]
        for allocations in calls.values()
    )
    return max(starts, key=len, default=[])


def _candidates(trace: Trace) -> list[tuple[int, list[int]]]:
    """The repeating stacks. Where one stack serves several layers, or none was recorded, sizes tell them apart."""
    groups = {stack: uses[bisect_right(uses, trace.first - 1) :] for stack, uses in trace.by_stack.items()}
    recorded = {stack: uses for stack, uses in groups.items() if stack != NO_STACK and uses}
    candidates = list(recorded.items())
    if len(recorded) < 16:
        for stack, uses in (recorded or groups).items():
            by_size = defaultdict(list)
            for allocation in uses:
                by_size[trace.size[allocation]].append(allocation)
            if 1 < len(by_size) <= 16 or not recorded:
                candidates += [(stack, sized) for sized in by_size.values()]
    visits = ((stack, uses if stack == NO_STACK else _visits(uses)) for stack, uses in candidates)
    return [(stack, uses) for stack, uses in visits if len(uses) >= MIN_LOOP_STEPS]


def _visits(uses: list[int]) -> list[int]:
    """A line such as `x.sin().cos().sum()` allocates several times in a row, and that is one visit to it."""
    starts = [after for before, after in pairwise([-2, *uses]) if after > before + 1]
    return starts if len(starts) >= MIN_LOOP_STEPS and len(uses) < LONGEST_PERIOD * len(starts) else uses


def _best_marker(trace: Trace, candidates: list[tuple[int, list[int]]], first: bool) -> Loop | None:
    # An outer loop's stacks are the rarest of those that span it, so the rarest come first among equals.
    widest = sorted(candidates, key=lambda c: (-(c[1][-1] - c[1][0]).bit_length(), len(c[1])))[:MAX_CANDIDATES]
    rated = [(rating, stack, uses) for stack, uses in widest if (rating := _rate(trace, stack, uses))]
    rated = [entry for entry in rated if not (first and _may_be_layers(trace, entry[2]))]
    if not rated:
        return None
    reach = max(rating.reach for rating, _, _ in rated)
    rating, stack, uses = max(
        (entry for entry in rated if entry[0].reach >= 0.6 * reach),
        key=lambda entry: (len(entry[2]) > MIN_LOOP_STEPS, -len(entry[0].callers), entry[0].even, len(entry[2])),
    )
    marks = [trace.born[allocation] for allocation in uses]
    return _loop(trace, marks, callers=rating.callers, marker=stack)


@dataclass(frozen=True)
class _Rating:
    reach: int  # allocations within its ordinary periods
    even: bool
    callers: Stack


def _rate(trace: Trace, stack: int, uses: list[int]) -> _Rating | None:
    gaps = [after - before for before, after in pairwise(uses)]
    typical = median_low(gaps)
    start = uses[gaps.index(typical, len(gaps) // 2 if typical in gaps[len(gaps) // 2 :] else 0)]
    period = set(trace.stack[start : start + typical])
    stacks = [trace.stacks[other] for other in period if other != NO_STACK]
    if stacks and not any(map(phases.on_python_thread, stacks)) and _has_python_thread(trace):
        return None  # layers of one backward pass
    callers = phases.shared_callers([s for s in stacks if s[-1].function == trace.stacks[stack][-1].function])
    if phases.in_module_call(callers):
        if not _outnumbers_layers(trace, callers, uses):
            return None
    elif not any(map(phases.in_module_call, stacks)) and not _is_work(trace, callers, stacks, uses):
        return None
    even = sum(abs(gap - typical) <= typical / 4 for gap in gaps) >= 0.7 * len(gaps)
    return _Rating(sum(gap for gap in gaps if gap <= 8 * typical), even, callers)


def _has_python_thread(trace: Trace) -> bool:
    return any(phases.on_python_thread(trace.stacks[stack]) for stack in trace.by_stack)


def _outnumbers_layers(trace: Trace, callers: Stack, uses: list[int]) -> bool:
    """Calls of a Sequential on one input look like its layers, but a model has no more layers than weights."""
    if not all(is_plumbing(frame.file) for frame in phases.module_frames(callers)):
        return False
    return len(uses) > max(2 * _weights(trace, uses).total(), LONGEST_PERIOD)


def _may_be_layers(trace: Trace, uses: list[int]) -> bool:
    """A model that is not called as a module shows no call around its layers. But each has weights of its own."""
    stacks = Counter(stack for stack, _ in groupby(trace.stack[uses[0] : uses[-1]]))
    calls = sum(count for stack, count in stacks.items() if phases.in_weighted_layer(trace.stacks[stack]))
    if not calls:
        return False
    weights = _weights(trace, uses)
    return calls <= weights.total() and len(uses) <= max(weights.values())


def _weights(trace: Trace, uses: list[int]) -> Counter[int]:
    """How many blocks of each size were there before a loop, and outlasted it."""
    return Counter(trace.size[a] for a in range(uses[0]) if trace.died[a] > trace.born[uses[-1]])


def _is_work(trace: Trace, callers: Stack, stacks: list[Stack], uses: list[int]) -> bool:
    """Whether a loop that calls no module is the program's work, and not its preparation."""
    if any(map(phases.in_loading, stacks)) or phases.optimizer_call(callers):
        return False
    start, stop = trace.born[uses[0]], trace.born[uses[-1]]
    later = trace.between(stop + 1, trace.end)
    freed = sum(died <= stop for died in trace.died[uses[0] : uses[-1]])
    if freed >= len(uses) // 2 or any(start < died <= stop for died in trace.died[: trace.first]):
        return not any(phases.in_module_call(trace.stacks[stack]) for stack in set(trace.stack[later.start :]))
    typical = (uses[-1] - uses[0]) // (len(uses) - 1)
    failed = any(failure.stack in trace.stack[uses[-2] : uses[-1]] for failure in trace.history.failures[-1:])
    return len(later) <= typical and (len(uses) >= LONGEST_PERIOD or failed)


def _loop(trace: Trace, marks: Sequence[int], training: bool = False, callers: Stack = (), marker: int = -1) -> Loop:
    samples = list(_sample_steps(marks))
    seen = Counter(stack for step in samples for stack in {trace.stack[a] for a in trace.between(*step)})
    members = frozenset({marker, *(stack for stack, count in seen.items() if count > len(samples) / 2)})
    return Loop(marks, members, training, phases.in_generation(callers))


def _sample_steps(marks: Sequence[int]) -> Iterator[tuple[int, int]]:
    """Runs of neighbouring steps, which a pattern with a period cannot fall in time with."""
    steps = list(pairwise(marks))
    stride = max(len(steps) * 8 // MAX_SAMPLES, 8)
    for start in range(0, len(steps), stride):
        yield from steps[start : start + 8]
