"""One card for each finding."""

from collections.abc import Iterator
from dataclasses import dataclass

from letgo._model.ranks import format_ranks
from letgo._model.report import Finding, Report
from letgo._model.units import MIB, format_bytes
from letgo._render.html.diagram import Diagram, diagram_of
from letgo._render.html.excerpt import CONTEXT, SourceLine, Sources
from letgo._render.wording import evidence_of, place_of

MAX_CULPRITS, OPEN_ERRORS, OPEN_NOTES = 8, 5, 3
_ERROR_TAGS = {"oom": "OOM", "peak": "Limit"}


@dataclass(frozen=True)
class Blame:
    place: str
    function: str
    evidence: str
    lines: tuple[SourceLine, ...]


@dataclass(frozen=True)
class Card:
    finding: Finding
    tag: str
    ranks: str  # empty where the report has one rank
    figures: tuple[tuple[str, str], ...]
    diagram: Diagram
    blames: tuple[Blame, ...]
    unfolded: bool


def cards_of(report: Report, limit: int) -> list[Card]:
    sources, failed = Sources(), report.verdict == "fail"
    many = len({process.rank for process in report.processes}) > 1
    cards = []
    for index, finding in enumerate(report.findings[:limit]):
        if finding.severity == "error":
            tag, unfolded = _ERROR_TAGS.get(finding.kind, "Leak"), index < OPEN_ERRORS
        else:
            # Beside an error a note is a line, unless it explains that error.
            wanted = finding.kind != "retained" or (not failed and (not index or finding.bytes_held >= MIB))
            tag = "Edit" if finding.kind == "peak" else "Note"
            unfolded = report.answers or (index < OPEN_NOTES and wanted)
        blames = tuple(
            Blame(
                place_of(culprit),
                culprit.function,
                evidence_of(culprit, finding),
                sources.excerpt(culprit, 1 if position else CONTEXT),
            )
            for position, culprit in enumerate(finding.culprits[:MAX_CULPRITS])
        )
        ranks = format_ranks(finding.ranks) if many and finding.ranks else ""
        cards.append(Card(finding, tag, ranks, tuple(_figures(finding)), diagram_of(finding), blames, unfolded))
    return cards


def _figures(finding: Finding) -> Iterator[tuple[str, str]]:
    if finding.bytes_saved:
        yield "off the peak", format_bytes(finding.bytes_saved)
    if finding.kind not in ("oom", "fragmentation", "graph_pool", "peak"):  # their summaries say what the bytes are
        yield "held at the peak" if finding.kind == "late_free" else "held", format_bytes(finding.bytes_held)
    if finding.bytes_per_call:
        yield f"per {finding.unit}", format_bytes(finding.bytes_per_call)
    if finding.bytes_freed_by_cut is not None:
        yield "freed by the cut", format_bytes(finding.bytes_freed_by_cut)
    if finding.freed_by_gc is not None:
        yield "freed by gc.collect()", "yes" if finding.freed_by_gc else "no"
    if finding.cause:
        yield "cause", finding.cause.replace("_", " ")
