"""Timelines as chart data of bounded size."""

import math
import re
from collections.abc import Sequence
from itertools import pairwise
from typing import Any

from letgo._model.exhibits import Band, Timeline
from letgo._model.report import Report
from letgo._render.html.phrases import clip, counted
from letgo._render.html.selection import MAX_VIEWS, Selection
from letgo._render.wording import place_of

MAX_SERIES, MAX_POINTS, MAX_PAGE_POINTS = 11, 8000, 16000


def timeline_charts(report: Report, selection: Selection) -> dict[str, Any]:
    views, omitted = selection.views([item for item in report.exhibits.timelines if item.positions and item.series])
    chosen = [(title, timeline, len(group) > 1) for title, group in views for timeline in group]
    omitted += max(len(chosen) - MAX_VIEWS, 0)
    chosen = chosen[:MAX_VIEWS]
    points = min(MAX_POINTS, MAX_PAGE_POINTS // max(len(chosen), 1))
    charts = [
        {"title": f"{title}, by {clip(item.unit)}" if several else title, **_chart(item, points, _blamed(report, item))}
        for title, item, several in chosen
    ]
    return {"views": [chart for chart in charts if chart["positions"]], "omitted": omitted}


def _blamed(report: Report, timeline: Timeline) -> set[str]:
    """The labels that name an error's first culprit or its expression, or the garbage of a cycle."""
    names = {
        name
        for finding in report.findings
        if finding.severity == "error" and finding.device == timeline.device and timeline.rank in finding.ranks
        for name in (finding.expression, *map(place_of, finding.culprits[:1]), "garbage" * (finding.kind == "cycle"))
        if name
    }
    labels = {series.label for series in timeline.series}
    names |= {name[: part.start()] for name in names for part in re.finditer(r"[.\[]", name)}  # its holders
    return {label for label in labels if re.split(r"(?<=\d)\s", label, maxsplit=1)[0] in names or label in names}


def _chart(timeline: Timeline, points: int, blamed: set[str]) -> dict[str, Any]:
    positions = timeline.positions
    series = _largest(timeline.series, len(positions), blamed)
    totals = [sum(column) for column in zip(*(item.values for item in series), strict=True)]
    order = sorted((i for i, position in enumerate(positions) if math.isfinite(position)), key=positions.__getitem__)
    kept = _extremes(order, totals, points)
    bands: list[dict[str, Any]] = [
        {
            "label": clip(item.label),
            "values": [item.values[i] for i in kept],
            "peak": max(item.values),
            "role": "rest" if number == MAX_SERIES else "blamed" if item.label in blamed else "",
        }
        for number, item in enumerate(series)
    ]
    # Calm bands lie below restless ones, or every band would take on the restless shape.
    bands.sort(key=lambda band: sum(abs(b - a) for a, b in pairwise(band["values"])))
    return {"unit": clip(timeline.unit), "positions": [positions[i] for i in kept], "bands": bands, "of": len(order)}


def _largest(series: Sequence[Band], length: int, blamed: set[str]) -> list[Band]:
    """At most MAX_SERIES series of equal length, and the sum of the others."""
    even = [Band(item.label, (*item.values[:length], *[0] * (length - len(item.values)))) for item in series]
    if len(even) <= MAX_SERIES:
        return even
    even.sort(key=lambda item: (item.label not in blamed, -max(item.values)))
    rest = even[MAX_SERIES:]
    summed = tuple(map(sum, zip(*(item.values for item in rest), strict=True)))
    return [*even[:MAX_SERIES], Band(counted(len(rest), "other") if rest[1:] else rest[0].label, summed)]


def _extremes(order: list[int], totals: Sequence[int], points: int) -> list[int]:
    """Both ends, and the lowest and highest point of each stretch: an average would hide the peak."""
    if len(order) <= points:
        return order
    width = math.ceil(len(order) / (points // 2 - 1))
    kept = {order[0], order[-1]}
    for start in range(0, len(order), width):
        stretch = order[start : start + width]
        kept |= {min(stretch, key=totals.__getitem__), max(stretch, key=totals.__getitem__)}
    return [index for index in order if index in kept]
