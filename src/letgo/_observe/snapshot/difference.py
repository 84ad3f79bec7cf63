"""What changed between snapshots of one process."""

from collections import defaultdict
from collections.abc import Iterator, Sequence

from letgo._judge.policy import MIN_NEW_BLOCKS
from letgo._model import facts
from letgo._model.history import NO_STACK, Block, Frame
from letgo._model.observation import Observation
from letgo._model.series import Trend
from letgo._observe.snapshot import phases
from letgo._observe.snapshot.trace import Trace
from letgo._observe.trend import trend_of, uncounted

Changes = dict[Frame | None, list[list[Block]]]  # by allocating line: its blocks in use in each snapshot


def lines_that_gained(traces: Sequence[Trace]) -> Changes:
    """The largest gain first."""
    lines: Changes = defaultdict(lambda: [[] for _ in traces])
    for at, trace in reversed(list(enumerate(traces))):
        for block in (block for segment in trace.history.segments for block in segment.blocks if block.state == "used"):
            lines[trace.line(block.stack)][at].append(block)
    gained = (line for line in lines if gain_of(lines[line]) > 0)
    return {line: lines[line] for line in sorted(gained, key=lambda line: -gain_of(lines[line]))}


def gain_of(readings: Sequence[Sequence[Block]]) -> int:
    return _total(readings[-1]) - _total(readings[0])


def observe_gains(last: Trace, changes: Changes) -> Iterator[Observation]:
    for readings in changes.values():
        before, after, counts = readings[0], readings[-1], tuple(map(len, readings))
        stacks = [last.stacks[stack] for stack in {block.stack for block in after}]
        series = uncounted([_total(blocks) for blocks in readings])
        steady = trend_of(series).lasting and trend_of(uncounted(counts)).lasting
        is_state = all(phases.optimizer_call(stack) or phases.in_loading(stack) for stack in stacks)
        if len(after) <= len(before) or (is_state and not steady):
            continue
        # Two snapshots may catch a forward or backward pass at different layers. Elsewhere one interval is enough.
        in_pass = after[0].stack == NO_STACK or any(map(phases.in_module_call, stacks))
        none_freed = {block.address for block in before} <= {block.address for block in after}
        lasts = len(after) - len(before) >= MIN_NEW_BLOCKS and none_freed and (steady or (before and not in_pass))
        yield Observation(
            "",
            last.device,
            _total(after),
            series=series,
            trend=Trend("lasting" if lasts else "unsettled", gain_of(readings) // len(series.gains), counted=False),
            culprits=last.culprits((block.stack, block.size) for block in after),
            facts=(facts.BlockCounts(counts, gain_of(readings)),),
        )


def _total(blocks: Sequence[Block]) -> int:
    return sum(block.requested for block in blocks)
