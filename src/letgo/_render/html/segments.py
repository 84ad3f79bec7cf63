"""Segment maps as chart data of bounded size."""

import math
from collections import Counter
from collections.abc import Sequence
from itertools import groupby
from typing import Any

from letgo._model.exhibits import SegmentMap, Span
from letgo._model.report import Report
from letgo._render.html.phrases import clip
from letgo._render.html.selection import Selection

MAX_SEGMENTS, MAX_PAGE_SEGMENTS, MAX_PAGE_SPANS, MAX_LABELS = 8000, 24000, 100_000, 200
FREE, OTHER = -1, "other lines"


def segment_charts(report: Report, selection: Selection) -> dict[str, Any]:
    views, omitted = selection.views(report.exhibits.segments)
    share = max(len(views), 1)
    limit, spans = min(MAX_SEGMENTS, MAX_PAGE_SEGMENTS // share), MAX_PAGE_SPANS // share
    return {"views": [{"title": title, **_chart(group, limit, spans)} for title, group in views], "omitted": omitted}


def _chart(segments: Sequence[SegmentMap], limit: int, span_budget: int) -> dict[str, Any]:
    sizes: Counter[str] = Counter()
    for segment in segments:
        for span in segment.spans:
            if span.used:
                sizes[span.label] += span.size
    labels = dict(sizes.most_common(MAX_LABELS))
    labels[OTHER] = labels.get(OTHER, 0) + sizes.total() - sum(labels.values())
    numbers = {label: number for number, label in enumerate(labels)}
    shown = sorted(segments, key=lambda segment: (-segment.size, _used(segment)))[:limit]
    allowance = _allowance([len(segment.spans) for segment in shown], span_budget)
    return {
        "count": len(segments),
        "size": sum(segment.size for segment in segments),
        "used": sizes.total(),
        "pinned": sum(segment.size - used for segment in segments if (used := _used(segment))),
        "largest": max(map(_largest_free, segments)),
        "labels": [[clip(label) or "no line recorded", size] for label, size in labels.items()],
        # Each: size, pool, largest free stretch, then a size and a label's number for each span.
        "segments": [
            [segment.size, clip(segment.pool, 40), _largest_free(segment), _flat(segment.spans, allowance, numbers)]
            for segment in shown
        ],
    }


def _used(segment: SegmentMap) -> int:
    return sum(span.size for span in segment.spans if span.used)


def _largest_free(segment: SegmentMap) -> int:
    runs = groupby(segment.spans, lambda span: span.used)
    return max((sum(span.size for span in run) for used, run in runs if not used), default=0)


def _allowance(counts: list[int], budget: int) -> int:
    """The most spans that one segment may keep, so that only the busiest segments lose detail."""
    for index, count in enumerate(sorted(counts)):
        if count * (len(counts) - index) > budget:
            return max(budget // (len(counts) - index), 2)
        budget -= count
    return max(*counts, 2)


def _flat(spans: Sequence[Span], allowance: int, numbers: dict[str, int]) -> list[int]:
    """Past the allowance, neighbours merge into one used and one free span, so both totals stay exact."""
    width = 1 if len(spans) <= allowance else math.ceil(len(spans) / (allowance // 2))
    flat: list[int] = []
    for start in range(0, len(spans), width):
        stretch = spans[start : start + width]
        if used := [span for span in stretch if span.used]:
            label = used[0].label if all(span.label == used[0].label for span in used) else OTHER
            flat += (sum(span.size for span in used), numbers.get(label, numbers[OTHER]))
        if free := sum(span.size for span in stretch if not span.used):
            flat += (free, FREE)
    return flat
