"""A peak's holders, and the step around it as shapes. They need no script, so a notebook shows them too."""

import hashlib
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import accumulate
from operator import add, sub

from letgo._model.peak import Holder, Peak, Picture
from letgo._model.places import short_path
from letgo._model.report import Report
from letgo._model.units import format_bytes
from letgo._render.html.phrases import clip
from letgo._render.peak_text import conclusions, headline, main_peak, other_peaks, savings_of

WIDTH, HEIGHT = 1000, 300
HEADROOM = 1.12  # over the peak, for its label
MAX_HOLDERS, MAX_TICKS = 12, 4


@dataclass(frozen=True)
class Layer:
    label: str
    tint: str
    size: int  # at the peak
    outline: str
    wasted: str  # an outline too; empty if the edits take nothing from this band


@dataclass(frozen=True)
class Drawing:
    key: str  # tells its pattern from those of a notebook's other outputs
    layers: tuple[Layer, ...]
    after: str  # empty with no edits
    after_size: int
    top: tuple[float, float]  # in percent, from the left and from the top
    ticks: tuple[tuple[float, str], ...]  # in percent from the top
    moments: tuple[tuple[float, float, str], ...]  # left edge, width and tooltip


@dataclass(frozen=True)
class Panel:
    peak: Peak
    title: str
    place: str
    holders: tuple[Holder, ...]
    rest: tuple[Holder, ...]
    drawing: Drawing | None
    remarks: tuple[str, ...]


def peak_panels(report: Report) -> list[Panel]:
    """The worst rank's comes first. Of the others, those that have a picture."""
    if not (report.about_peak and report.peaks):
        return []
    many, main = len({process.rank for process in report.processes}) > 1, main_peak(report)
    remarks = (*conclusions(main, savings_of(report)), *other_peaks(report.peaks, main, many))
    others = (_panel(peak, many, ()) for peak in report.peaks if peak.picture and peak is not main)
    return [_panel(main, many, remarks), *others]


def _panel(peak: Peak, many: bool, remarks: tuple[str, ...]) -> Panel:
    place = f"{short_path(peak.at.file)}:{peak.at.line}" if peak.at.line else ""
    drawing = _drawing(peak.picture) if peak.picture and peak.picture.bands else None
    shown, rest = peak.holders[:MAX_HOLDERS], peak.holders[MAX_HOLDERS:]
    return Panel(peak, headline(peak, many), place, shown, rest, drawing, remarks)


def _drawing(picture: Picture) -> Drawing:
    count = len(picture.positions)
    floors = list(accumulate((band.values for band in picture.bands), _added, initial=(0,) * count))
    totals = floors[-1]
    ceiling = HEADROOM * max(*totals, *picture.after, 1)

    def steps(values: Sequence[int]) -> list[str]:
        """Each value lasts until the next allocation. A corner is needed only where it changes."""
        heights = [round(HEIGHT * (1 - value / ceiling), 1) for value in values]
        return [
            f"{round(WIDTH * edge / count, 1):g},{height:g}"
            for at, height in enumerate(heights)
            for edge, neighbour in ((at, at - 1), (at + 1, at + 1))
            if not 0 <= neighbour < count or heights[neighbour] != height
        ]

    def between(low: Sequence[int], high: Sequence[int]) -> str:
        return " ".join([*steps(high), *reversed(steps(low))])

    layers = tuple(
        Layer(
            band.label,
            f"c{at}",
            band.values[picture.top],
            between(low, high),
            between(tuple(map(sub, high, wasted)), high) if any(wasted) else "",
        )
        for at, (band, wasted, low, high) in enumerate(
            zip(picture.bands, picture.wasted, floors, floors[1:], strict=False)
        )
    )
    return Drawing(
        key=hashlib.sha256(repr(totals).encode()).hexdigest()[:8],
        layers=layers,
        after=" ".join(steps(picture.after)) if picture.after != totals else "",
        after_size=max(picture.after),
        top=(round(100 * (picture.top + 0.5) / count, 2), round(100 * (1 - totals[picture.top] / ceiling), 2)),
        ticks=tuple((round(100 * (1 - size / ceiling), 2), format_bytes(size)) for size in _ticks(max(totals))),
        moments=tuple(_moments(picture, totals)),
    )


def _added(low: Sequence[int], sizes: Sequence[int]) -> tuple[int, ...]:
    return tuple(map(add, low, sizes))


def _ticks(highest: int) -> range:
    """Multiples of a power of two, which are round in binary units."""
    spacing = 1 << (highest // (MAX_TICKS + 1)).bit_length()
    return range(spacing, highest + 1, spacing)


def _moments(picture: Picture, totals: Sequence[int]) -> Iterator[tuple[float, float, str]]:
    width = WIDTH / len(totals)
    for at, (total, after, place) in enumerate(zip(totals, picture.after, picture.places, strict=True)):
        edited = f"; {format_bytes(after)} after the edits" * (after != total)
        yield (
            round(at * width, 2),
            round(width, 2),
            f"{format_bytes(total)}{f' at {clip(place)}' * bool(place)}{edited}",
        )
