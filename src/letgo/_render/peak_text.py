"""The text of a peak: what it is made of, what would lower it, and what would fit."""

from collections.abc import Callable, Iterator, Sequence

from letgo._model.peak import Fit, Peak
from letgo._model.places import short_path
from letgo._model.ranks import format_ranks
from letgo._model.report import Finding, Report
from letgo._model.units import format_bytes
from letgo._render.terminal import Style
from letgo._render.wording import place_of

MAX_HOLDERS, MAX_SAVINGS, MAX_CULPRITS, MAX_OTHER_PEAKS = 8, 3, 2, 6
MIN_LISTED_SHARE = 0.005  # of the peak

Line = list[tuple[str, Style | None]]
Wrap = Callable[[str, str, Style | None], Iterator[Line]]


def peak_lines(report: Report, many: bool, wrapped: Wrap) -> Iterator[Line]:
    if not report.peaks:
        return
    peak = main_peak(report)
    savings = savings_of(report)
    yield [("PEAK", "yellow"), (f"  {headline(peak, many)}", "bold")]
    if peak.at.line:
        yield [(f"      {short_path(peak.at.file)}:{peak.at.line}", "cyan"), (f"   {peak.source}", None)]
    yield []
    yield from _holders(peak)
    for finding in savings[:MAX_SAVINGS]:
        yield from _saving(finding, many, wrapped)
    if rest := savings[MAX_SAVINGS:]:
        yield [(f"  {len(rest)} smaller saving{'s are' if rest[1:] else ' is'} in the JSON and HTML reports.", "dim")]
    for sentence in (*conclusions(peak, savings), *other_peaks(report.peaks, peak, many)):
        yield from wrapped("  ", sentence, None)
    yield []


def savings_of(report: Report) -> list[Finding]:
    return [finding for finding in report.findings if finding.kind == "peak" and finding.edits]


def main_peak(report: Report) -> Peak:
    """The worst rank's. The host's is of little interest beside a GPU's."""
    return next((peak for peak in report.peaks if peak.device != "cpu"), report.peaks[0])


def headline(peak: Peak, many: bool) -> str:
    rank, work = f" of rank {peak.rank}" * many, f", in {peak.work}" * bool(peak.work)
    return f"{format_bytes(peak.size)} on {peak.device}{rank}{work}"


def conclusions(peak: Peak, savings: Sequence[Finding]) -> Iterator[str]:
    edits = [finding for finding in savings if finding.cause != "temporary"]
    if edits[1:] and peak.fit:
        yield f"With all of these edits the peak is {format_bytes(peak.size - peak.saved)}."
    if peak.fit:
        yield from ["No tensor was found to be held needlessly at the peak."] * (not edits)
        yield from _fit(peak.fit, peak.size)


def _fit(fit: Fit, size: int) -> Iterator[str]:
    if fit.scaled >= MIN_LISTED_SHARE * size:
        batch = f" of {fit.batch:,}" if fit.batch else ""
        text = f"{format_bytes(fit.scaled)} ({fit.scaled / size:.0%}) of the peak grows with the batch{batch}."
        if fit.capacity and fit.factor is not None:
            room = format_bytes(fit.capacity)
            if not fit.factor or fit.largest_batch == 0:
                text += f" No batch fits in {room}."
            else:
                most = f"{fit.factor:.3g} times this one" if fit.largest_batch is None else f"{fit.largest_batch:,}"
                text += f" As the code stands, the largest that fits in {room} is about {most}."
        yield text
    if fit.checkpointed >= MIN_LISTED_SHARE * size:
        saved = f"{format_bytes(fit.checkpointed)} ({fit.checkpointed / size:.0%})"
        yield f"Checkpointing each `{fit.block}` would save {saved}, for a second forward pass."


def _holders(peak: Peak) -> Iterator[Line]:
    shown = [holder for holder in peak.holders[:MAX_HOLDERS] if holder.size >= MIN_LISTED_SHARE * peak.size]
    for holder in shown:
        yield [(f"  {format_bytes(holder.size):>11}  ", None), (f"{holder.category:<12} ", "dim"), (holder.name, None)]
    if rest := peak.holders[len(shown) :]:
        yield [(f"  {format_bytes(sum(holder.size for holder in rest)):>11}  {len(rest)} more", "dim")]
    yield []


def _saving(finding: Finding, many: bool, wrapped: Wrap) -> Iterator[Line]:
    amount = finding.summary.removesuffix(f": {finding.holder}")
    ranks = f" ({format_ranks(finding.ranks)})" * many
    first, *rest = wrapped(" " * (len(amount) + 4), f"{finding.holder}{ranks}", None)
    yield [(f"  {amount}  ", "green"), (first[0][0].lstrip(), "bold")]
    for line in rest:
        yield [(line[0][0], "bold")]
    for culprit in finding.culprits[:MAX_CULPRITS]:
        yield [(f"      {place_of(culprit)}", "cyan"), (f"   {culprit.source}", None)]
    for detail in finding.details:
        yield from wrapped("      ", detail, "dim")
    yield from wrapped("      Fix: ", finding.fix, None)
    yield []


def other_peaks(peaks: Sequence[Peak], main: Peak, many: bool) -> Iterator[str]:
    others = [peak for peak in peaks if peak is not main and peak.size >= MIN_LISTED_SHARE * main.size]
    others.sort(key=lambda peak: peak.device == "cpu")
    named = [f"{format_bytes(p.size)} on {p.device}{f' of rank {p.rank}' * many}" for p in others[:MAX_OTHER_PEAKS]]
    if more := len(others) - len(named):
        named.append(f"{more:,} more")
    yield from [f"Other peaks: {', '.join(named)}."] * bool(named)
