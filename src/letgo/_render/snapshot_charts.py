"""The timeline, the peak and the segment map of one device. Their size does not depend on the history's length."""

from bisect import bisect_left
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from itertools import accumulate, groupby

from letgo._model.exhibits import Band, Breakdown, Exhibits, SegmentMap, Share, Span, Timeline
from letgo._model.history import NO_STACK, Frame, Segment
from letgo._model.places import short_path
from letgo._observe.snapshot.difference import Changes, gain_of
from letgo._observe.snapshot.trace import Trace

MAX_SERIES, MAX_SHARES, MAX_SEGMENTS, MAX_SPANS = 12, 20, 4096, 40_000
OTHERS = "other lines"
NO_LINE = "no Python stack (the backward pass, or not recorded)"
UNRECORDED = "allocated before the recording began"


def exhibits_of(trace: Trace, accused: Sequence[int], changes: Changes, moments: list[int], top: int) -> Exhibits:
    """`accused` are stacks that get a series of their own, however small."""
    timelines = (_timeline(trace, moments, accused),) if trace.recorded else ()
    views = [("At the peak" if timelines else "In use", top)]
    for failure in trace.history.failures[-1:]:
        same = trace.bytes_of(trace.alive(failure.event)) == trace.bytes_of(trace.alive(top))
        views = [("When memory ran out", failure.event), *views[same:]]
    gains = (Share(_label(line), gain_of(each), max(len(each[-1]) - len(each[0]), 1)) for line, each in changes.items())
    lists = [("Growth since the first snapshot", gains), *((title, _shares(trace, at)) for title, at in views)]
    breakdowns = (_breakdown(f"{title}, by allocating line", trace, shares) for title, shares in lists)
    return Exhibits(timelines, tuple(_segment_maps(trace)), tuple(item for item in breakdowns if item.shares))


def _label(line: Frame | None) -> str:
    return f"{short_path(line.file)}:{line.line} {line.function}" if line else NO_LINE


def _breakdown(title: str, trace: Trace, shares: Iterable[Share]) -> Breakdown:
    ordered = sorted(shares, key=lambda share: -share.size)
    if rest := ordered[MAX_SHARES:]:
        ordered[MAX_SHARES:] = [Share(OTHERS, sum(share.size for share in rest), sum(share.count for share in rest))]
    return Breakdown(title, trace.device, tuple(ordered))


def _shares(trace: Trace, moment: int) -> Iterator[Share]:
    sizes: Counter[str] = Counter()
    counts: Counter[str] = Counter()
    for allocation in trace.alive(moment):
        line = trace.line(trace.stack[allocation])
        label = UNRECORDED if line is None and allocation < trace.first else _label(line)
        sizes[label] += trace.size[allocation]
        counts[label] += 1
    return (Share(label, size, counts[label]) for label, size in sizes.items())


def _timeline(trace: Trace, moments: list[int], accused: Sequence[int]) -> Timeline:
    groups: dict[str, list[int]] = {}
    for stack, uses in trace.by_stack.items():
        older = bisect_left(uses, trace.first) if stack == NO_STACK else 0
        groups.setdefault(UNRECORDED, []).extend(uses[:older])
        groups.setdefault(_label(trace.line(stack)), []).extend(uses[older:])
    born, died, size = trace.born, trace.died, trace.size
    area = {label: sum(size[a] * (died[a] - born[a]) for a in uses) for label, uses in groups.items() if uses}
    first = [label for label in dict.fromkeys(_label(trace.line(stack)) for stack in accused) if label in area][
        : MAX_SERIES // 2
    ]
    named = list(dict.fromkeys([*first, *sorted(area, key=lambda label: -area[label])]))[: MAX_SERIES - 1]
    # Steady lines at the bottom and the accused on top, where their shape is easiest to read.
    rows = {label: [0] * (len(moments) + 1) for label in [*named[len(first) :], OTHERS, *first]}
    for label, uses in groups.items():
        row = rows.get(label) or rows[OTHERS]
        for allocation in uses:
            position = bisect_left(moments, born[allocation])
            if position < len(moments) and moments[position] < died[allocation]:
                row[position] += size[allocation]
                row[bisect_left(moments, died[allocation], position)] -= size[allocation]
    series = (Band(label, tuple(accumulate(row[:-1]))) for label, row in rows.items())
    return Timeline(trace.device, "event", tuple(moments), tuple(one for one in series if any(one.values)))


def _segment_maps(trace: Trace) -> Iterator[SegmentMap]:
    segments = sorted(trace.history.segments, key=lambda segment: -segment.size)[:MAX_SEGMENTS]
    blocks = sum(len(segment.blocks) for segment in segments)
    for segment in segments:
        budget = max(len(segment.blocks) * MAX_SPANS // max(blocks, 1), 2)
        yield SegmentMap(trace.device, segment.size, tuple(_spans(trace, segment, budget)), segment.pool)


def _spans(trace: Trace, segment: Segment, budget: int) -> Iterator[Span]:
    runs = groupby(segment.blocks, lambda block: "" if block.state == "free" else _label(trace.line(block.stack)))
    spans = [Span(sum(block.size for block in blocks), bool(label), label) for label, blocks in runs]
    if len(spans) <= budget:
        yield from spans
        return
    # Too fine to draw: each stretch becomes its used bytes and then its free ones, so the totals stay true.
    width = -(-2 * len(spans) // budget)
    for start in range(0, len(spans), width):
        for used in True, False:
            if part := [span for span in spans[start : start + width] if span.used == used]:
                yield Span(sum(span.size for span in part), used, max(part, key=lambda span: span.size).label)
