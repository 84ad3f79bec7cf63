"""A finding's path as rows of a diagram, with the loops that run back up its side."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import groupby
from typing import Literal

from letgo._model.report import Finding, Hop
from letgo._render.wording import cut_words

MAX_HOPS, MAX_LANES = 24, 4


@dataclass(frozen=True)
class Row:
    """A `holder` is a box, a `back` reference is a line inside that box, and an `edge` is an arrow out of it."""

    shape: Literal["holder", "back", "edge", "gap"]
    hop: Hop
    skipped: int = 0  # of a gap: the hops left out


@dataclass(frozen=True)
class Loop:
    top: int  # the rows that it joins
    bottom: int
    lane: int
    cut: bool


@dataclass(frozen=True)
class Diagram:
    rows: tuple[Row, ...]
    loops: tuple[Loop, ...]
    cut: str  # the words beside each cut reference

    @property
    def lanes(self) -> int:
        return max((loop.lane for loop in self.loops), default=0)


def diagram_of(finding: Finding) -> Diagram:
    rows = tuple(_rows(finding.path))
    return Diagram(rows, _loops(rows), cut_words(finding))


def _rows(path: Sequence[Hop]) -> Iterator[Row]:
    shown = _worth_showing(path)
    for visible, run in groupby(range(len(path)), shown.__contains__):
        hops = [path[index] for index in run]
        if not visible:
            yield Row("gap", hops[0], len(hops))
            continue
        for before, hop in zip([None, *hops], hops, strict=False):
            if not (before and before.edge and before.back_to and before.holder == hop.holder):
                yield Row("holder", hop)
            if hop.edge:
                yield Row("back" if hop.back_to else "edge", hop)


def _worth_showing(path: Sequence[Hop]) -> set[int]:
    """Of a long path, the hops nearest to its ends and its cuts."""
    if len(path) <= MAX_HOPS:
        return set(range(len(path)))
    cuts = [index for index, hop in enumerate(path) if hop.cut][: MAX_HOPS - 2]
    anchors = [0, len(path) - 1, *cuts]
    reach = (MAX_HOPS // len(anchors) - 1) // 2
    return {index for anchor in anchors for index in range(anchor - reach, anchor + reach + 1)}


def _loops(rows: Sequence[Row]) -> tuple[Loop, ...]:
    loops: list[Loop] = []
    for bottom, row in enumerate(rows):
        if row.shape != "back":
            continue
        boxes = [index for index in range(bottom) if rows[index].shape == "holder"]
        targets = [index for index in boxes[:-1] if rows[index].hop.holder == row.hop.back_to]
        if not targets and row.hop.back_to in ("itself", row.hop.holder):
            targets = boxes[-1:]
        if targets:
            lane = 1 + max((loop.lane for loop in loops if loop.bottom > targets[0]), default=0)
            loops.append(Loop(targets[0], bottom, min(lane, MAX_LANES), row.hop.cut))
    return tuple(loops)
