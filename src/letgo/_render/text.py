"""The text report: the answer first, and within a screen."""

import textwrap
from collections.abc import Iterator, Sequence

from letgo._model.exhibits import Breakdown
from letgo._model.job_state import BATCH
from letgo._model.ranks import format_ranks
from letgo._model.report import Account, Finding, Hop, Report
from letgo._model.units import GIB, format_bytes
from letgo._render.peak_text import peak_lines
from letgo._render.terminal import Style, paint, printable
from letgo._render.wording import cut_words, evidence_of, place_of

WIDTH = 110
MAX_ERRORS, MAX_NOTES, MAX_CULPRITS, MAX_SHARES, MAX_INDENT = 10, 5, 4, 8, 14
DRAWN_NOTE_BYTES = 64  # a counter or a loss needs no diagram
LARGE_HOST_BYTES = GIB
_ARRAY_LINES = ("reachable", "garbage", "held by C++")

Line = list[tuple[str, Style | None]]


def render_text(report: Report, colour: bool = False) -> str:
    return _joined(_report(report), colour)


def render_finding(finding: Finding, colour: bool = False) -> str:
    return _joined(_finding(finding, many=False), colour)


def _joined(lines: Iterator[Line], colour: bool) -> str:
    painted = ("".join(paint(text, style, colour) for text, style in line).rstrip() for line in lines)
    return "\n".join(painted).strip("\n")


def _report(report: Report) -> Iterator[Line]:
    if report.about_peak:
        yield from _peak_report(report)
        return
    errors = [finding for finding in report.findings if finding.severity == "error"]
    notes = [finding for finding in report.findings if finding.severity == "note"]
    many = len({process.rank for process in report.processes}) > 1
    if not errors and not report.answers:
        yield from (_verdict(report, 0), [])
    for finding in errors[:MAX_ERRORS]:
        yield from _finding(finding, many)
    for index, finding in enumerate(notes[:MAX_NOTES]):
        # Beside an error a note is a line, unless it explains that error.
        large = index < 3 and finding.bytes_held >= max(DRAWN_NOTE_BYTES, notes[0].bytes_held / 10)
        whole = finding.kind in ("fragmentation", "graph_pool") or (not errors and large) or report.answers
        yield from _finding(finding, many) if whole else _brief(finding, many)
    if rest := errors[MAX_ERRORS:] + notes[MAX_NOTES:]:
        size = format_bytes(sum(finding.bytes_held for finding in rest))
        yield [(f"{len(rest)} smaller findings hold {size}; the JSON report lists them.", "dim")]
        yield []
    breakdowns = report.exhibits.breakdowns  # the rank that differs most comes first, and the others are much alike
    for breakdown in [one for one in breakdowns if one.rank == breakdowns[0].rank][:4]:
        yield from _breakdown(breakdown, many)
    accounts = [(device, account) for device, account in report.account.items() if device != "cpu"]
    for device, account in accounts[:8]:
        yield from _account(device, account)
    if (host := report.account.get("cpu")) and _is_host_in_question(report, host):
        yield from _host_account(host)
    for limit in report.limits:
        yield from _wrapped("Limit: ", limit.message, "dim")
    if errors:
        yield from ([[]] if report.limits else [])
        yield _verdict(report, len(errors))


def _peak_report(report: Report) -> Iterator[Line]:
    many = len({process.rank for process in report.processes}) > 1
    errors = [finding for finding in report.findings if finding.severity == "error"]
    for finding in (finding for finding in errors[:MAX_ERRORS] if finding.kind == "oom"):
        yield from _finding(finding, many)
    yield from peak_lines(report, many, _wrapped)
    for limit in report.limits:
        yield from _wrapped("Limit: ", limit.message, "dim")
    for finding in (finding for finding in errors[:MAX_ERRORS] if finding.kind == "peak"):
        yield [("FAIL", "red"), (f"  {f'{format_ranks(finding.ranks)}: ' * many}{finding.summary}", None)]
    if report.verdict == "inconclusive":
        yield _verdict(report, 0)


def _verdict(report: Report, errors: int) -> Line:
    subject = f" in {report.subject}" if report.subject else ""
    if errors:
        return [("FAIL", "red"), (f"  {errors} problem{'s' * (errors > 1)}{subject}", None)]
    if report.verdict == "inconclusive":
        return [("INCONCLUSIVE", "yellow"), (f"  too little evidence{subject}", None)]
    return [("PASS", "green"), (f"  no leak{subject}", None)]


def _headline(finding: Finding, many: bool) -> Line:
    tag = "NOTE" if finding.severity == "note" else "OOM " if finding.kind == "oom" else "LEAK"
    ranks = f"{format_ranks(finding.ranks)}: " if many else ""
    return [(tag, "yellow" if tag == "NOTE" else "red"), (f"  {ranks}{finding.summary}", "bold")]


def _brief(finding: Finding, many: bool) -> Iterator[Line]:
    yield _headline(finding, many)
    expression = "" if f"`{finding.expression}`" in finding.summary else finding.expression
    where = expression or (finding.culprits and place_of(finding.culprits[0]))
    if where:
        yield [(f"      {where}", "dim")]
    yield []


def _finding(finding: Finding, many: bool) -> Iterator[Line]:
    yield from (_headline(finding, many), [])
    if finding.expression and f"`{finding.expression}`" not in finding.summary:
        yield [(f"  {finding.expression}", "cyan")]
        yield []
    if finding.path:
        yield from _path(finding)
        yield []
    culprits = finding.culprits[:MAX_CULPRITS]
    width = max((len(place_of(culprit)) for culprit in culprits), default=0)
    for culprit in culprits:
        source = culprit.source or (culprit.function and f"in {culprit.function}")
        place = place_of(culprit).ljust(width)
        evidence = "" if culprit.evidence == "observed" else f"({evidence_of(culprit, finding)})"
        yield [(f"  {place}", "cyan"), (f"   {source}", "bold"), (f"   {evidence}", "dim")]
    for detail in finding.details:
        yield from _wrapped("  ", detail, None)
    if finding.fix:
        yield from _wrapped("  Fix: ", finding.fix, None)
    if culprits or finding.details or finding.fix:
        yield []


def _path(finding: Finding) -> Iterator[Line]:
    mark = cut_words(finding)
    style: Style = "red" if finding.severity == "error" else "yellow"
    chains = _chains(finding.path)
    for at, chain in enumerate(chains):
        # A loop, and the way out of it, are two branches of one holder.
        forks = bool(chain[-1].back_to and chains[at + 1 :] and chains[at + 1][0].holder == chain[0].holder)
        branch = bool(at and chains[at - 1][-1].back_to and chains[at - 1][0].holder == chain[0].holder)
        for depth, hop in enumerate(chain):
            indent = "  " + ("│  " if forks else "   ") * bool(depth) + "   " * (min(depth, MAX_INDENT) - 1)
            if depth or not branch:
                count = f" (x{hop.repeats:,})" if hop.repeats > 1 else ""
                yield [(indent, "dim"), (f"{hop.holder}{count}", None), (f"    {hop.location}", "dim")]
            if hop.edge:
                edge = f"{hop.edge} ─▶ {hop.back_to}" if hop.back_to else hop.edge
                line: Line = [(f"{indent}{'├' if forks and not depth else '└'}─ ", "dim")]
                yield [*line, (edge, "bold"), (f"        ◀ {mark}", style)] if hop.cut else [*line, (edge, None)]
                mark = "and this" if hop.cut else mark
        if chains[at + 1 :] and not forks:
            yield []


def _chains(path: Sequence[Hop]) -> list[list[Hop]]:
    """A path ends at what is held, or where a loop closes."""
    chains: list[list[Hop]] = [[]]
    for hop in path:
        chains[-1].append(hop)
        if hop.back_to or not hop.edge:
            chains.append([])
    # Where a loop's own member is what is held, the loop has shown it.
    before = [[], *chains]
    return [
        chain
        for chain, loop in zip(chains, before, strict=False)
        if chain and not (loop and loop[-1].back_to and not chain[0].edge and chain[0].holder == loop[0].holder)
    ]


def _breakdown(breakdown: Breakdown, many: bool) -> Iterator[Line]:
    rank = f", rank {breakdown.rank}" if many else ""
    yield [(f"{breakdown.title} ({breakdown.device}{rank})", "bold")]
    for share in breakdown.shares[:MAX_SHARES]:
        count = f"  (x{share.count:,})" if share.count > 1 else ""
        yield [(f"  {format_bytes(share.size):>11}  {share.label}", None), (count, "dim")]
    if rest := breakdown.shares[MAX_SHARES:]:
        yield [(f"  {format_bytes(sum(share.size for share in rest)):>11}  {len(rest)} more", "dim")]
    yield []


def _account(device: str, account: Account) -> Iterator[Line]:
    totals = f"{format_bytes(account.allocated)} allocated, {format_bytes(account.reserved)} reserved"
    yield [(device, "bold"), (f"  {totals}", None)]
    for name, size in account.lines.items():
        if size:
            yield [(f"  {format_bytes(size):>11}  {name}", None)]
    yield []


def _is_host_in_question(report: Report, host: Account) -> bool:
    """Only in a job: a leak is on the host, the process was killed, or it is large and has no GPU."""
    findings = [finding for finding in report.findings if finding.unit in ("step", BATCH) and finding.device == "cpu"]
    is_job = bool(findings) or any(listing.of_holders for listing in report.exhibits.breakdowns)
    is_large = is_job and len(report.account) == 1 and sum(host.lines.values()) >= LARGE_HOST_BYTES
    is_lost = is_job and any(limit.code in ("killed", "not_watched_to_end") for limit in report.limits)
    return bool(host.resident) and (is_large or is_lost or any(finding.severity == "error" for finding in findings))


def _host_account(account: Account) -> Iterator[Line]:
    yield [("cpu", "bold"), (f"  {format_bytes(account.resident or 0)} resident", None)]
    for name, size in account.lines.items():
        yield [(f"  {format_bytes(size):>11}  {'arrays, ' * (name in _ARRAY_LINES)}{name}", None)]
    yield []


def _wrapped(lead: str, text: str, style: Style | None) -> Iterator[Line]:
    wrapper = textwrap.TextWrapper(WIDTH, lead, " " * len(lead), break_long_words=False, break_on_hyphens=False)
    for line in wrapper.wrap(printable(text)):
        yield [(line, style)]
