"""A snapshot's peak. It knows no holders, so the bytes go to the lines that allocated them."""

from bisect import bisect_right
from collections import Counter
from functools import cache, partial
from itertools import accumulate

from letgo._model.history import NO_STACK
from letgo._model.peak import Category
from letgo._model.stacks import blamed_frames
from letgo._model.waste import NOWHERE, Claim, PeakObservation
from letgo._observe.snapshot import phases
from letgo._observe.snapshot.trace import Trace

MAX_MOMENTS = 2000


def key_moments(trace: Trace) -> tuple[list[int], int]:
    """The lowest and the highest moment of each stretch of events, so that no peak is lost; and the highest of all."""
    changes = [0] * (trace.end + 3)  # one place to the right, for births before the history
    for born, died, size in zip(trace.born, trace.died, trace.size, strict=True):
        changes[born + 1] += size
        changes[died + 1] -= size
    width = -(-(trace.end + 1) // (MAX_MOMENTS // 2 - 1))
    level, moments, top = changes[0], {0, trace.end}, (-1, 0)
    for start in range(0, trace.end + 1, width):
        levels = list(accumulate(changes[start + 1 : min(start + width, trace.end + 1) + 1], initial=level))[1:]
        level, high = levels[-1], max(levels)
        moments |= {start + levels.index(high), start + levels.index(min(levels))}
        top = max(top, (high, start + levels.index(high)))
    return sorted(moments), top[1]


def observe_peak(trace: Trace, top: int) -> PeakObservation:
    """With no recorded events, the peak is what is in use at the snapshot."""
    phase_of = cache(partial(_phase, trace))
    steps = trace.history.optimizer_steps or sorted(
        trace.born[one] for stack, uses in trace.by_stack.items() if phase_of(stack) == "optimizer" for one in uses
    )
    has_stacks = any(stack != NO_STACK for stack in trace.by_stack)
    sizes = Counter[Claim]()
    for allocation in trace.alive(top):
        stack, born, died = trace.stack[allocation], trace.born[allocation], trace.died[allocation]
        category = phase_of(stack)
        if stack == NO_STACK and has_stacks and allocation >= trace.first:  # autograd's thread has no Python stack
            following = bisect_right(steps, born)
            reaches_step = died > (steps[following] if following < len(steps) else trace.end)
            sizes[Claim("backward", "gradients" if reaches_step else "temporaries")] += trace.size[allocation]
            continue
        if category == "optimizer" and died <= trace.end:  # its state is never freed
            category = "temporaries"
        sizes[Claim("line", category, place=trace.line(stack) or NOWHERE)] += trace.size[allocation]
    frames = (blamed_frames(trace.stacks[trace.stack[newest]]) for newest in trace.between(top, top + 1))
    at = next((found[-1] for found in frames if found), NOWHERE)
    return PeakObservation(trace.device, sizes.total(), at, "", tuple(sizes.most_common()))


def _phase(trace: Trace, number: int) -> Category:
    stack = trace.stacks[number]
    if phases.optimizer_call(stack):
        return "optimizer"
    if phases.in_module_call(stack):
        return "activations"
    return "parameters" if phases.in_loading(stack) else "other" if stack else "unknown"
