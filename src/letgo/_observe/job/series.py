"""Judges a job's captures. A job is noisier than a checked function, so a leak has to show more."""

from collections.abc import Sequence
from dataclasses import replace
from itertools import pairwise

from letgo._model.capture import Capture
from letgo._model.graph import Graph
from letgo._model.logbook import BY_TIME, Logbook
from letgo._model.units import KIB, MIB, format_bytes
from letgo._observe.heap.captures import Analysis, examine
from letgo._observe.lead import Lead, Rules
from letgo._observe.trend import LONGEST_PERIOD, WINDOW

FLOOR = KIB  # per step
_CYCLE_BYTES = MIB  # a smaller pile that the collector clears by itself harms nobody
_HOST_BYTES = 64 * MIB  # of native host memory; libraries fill their caches for thousands of steps
_NATIVE_BYTES = 8 * MIB  # on a GPU, where kernels and workspaces are loaded as they are first needed
_TIMED_BYTES = 4 * MIB
_EVEN = 1.5  # between the rates of the fastest interval and the slowest
_OVER_CEILING = 1.25


def logbook_of(capture: Capture) -> Logbook:
    return capture.logbook or Logbook()


def judge_series(series: Sequence[Capture]) -> Analysis:
    """The leads are only what grows, and garbage. `series` was taken at steps, or all of it by time."""
    window = series[-WINDOW - 1 :]
    if not _host_memory_leaks(window):
        series = [replace(c, counters=tuple(n for n in c.counters if n.allocator != "malloc")) for c in series]
    rules = Rules(
        unit="step",
        # Between steps nothing tells a lasting cycle from the remains of start-up.
        lenient_cycles=logbook_of(series[-1]).collector_on or series[-1].reason == BY_TIME,
        too_short=is_too_short(series),
        floor=FLOOR,
    )
    # The process began with nothing.
    start = Capture(Graph(), series[0].process, time=series[0].time, step=0, reason="baseline")
    analysis = examine([start, *series], rules)
    leads = [lead for lead in analysis.leads if lead.finding.kind != "retained" or lead.suspect.recurs]
    leads = [
        _judge_cycle(lead, window) if lead.finding.kind == "cycle" else _judge_rise(lead, window) for lead in leads
    ]
    limits = tuple(limit for limit in analysis.base.limits if limit.code not in ("too_few_calls", "budget_spent"))
    return Analysis(replace(analysis.base, limits=limits), tuple(_with_swept(leads, window)))


def judged_logs(series: Sequence[Capture]) -> list[Logbook]:
    return [logbook_of(capture) for capture in series[-WINDOW - 1 :]]


def is_too_short(series: Sequence[Capture]) -> bool:
    beats = [log.beat for log in judged_logs(series)]
    return len(beats) <= WINDOW or beats[-1] - beats[0] <= LONGEST_PERIOD


def is_leaking(lead: Lead) -> bool:
    """Whether it has grown steadily or recurred, even if that is not yet enough for an error."""
    finding = lead.finding
    if finding.kind == "retained" or not lead.suspect.recurs:
        return False
    if finding.severity == "error":
        return True
    if finding.kind == "cycle" or not lead.gains:
        return finding.bytes_held >= (_CYCLE_BYTES if finding.kind == "cycle" else _NATIVE_BYTES)
    least = FLOOR if lead.through_native else Rules().slight
    return (finding.bytes_per_call or lead.gains[-1] // LONGEST_PERIOD) > least


def _host_memory_leaks(window: Sequence[Capture]) -> bool:
    unseen = []
    for capture in window:
        taken = sum(counter.requested for counter in capture.counters if counter.allocator == "malloc")
        seen = sum(n.size for n in capture.graph.nodes if n.label.role == "buffer" and n.label.name == "cpu")
        unseen.append(taken - seen)
    steady = all(after - before >= _HOST_BYTES // 16 for before, after in pairwise(unseen))
    return steady and unseen[-1] - unseen[0] >= _HOST_BYTES


def _judge_cycle(lead: Lead, window: Sequence[Capture]) -> Lead:
    finding = lead.finding
    harmless = finding.freed_by_gc and logbook_of(window[-1]).collector_on and finding.bytes_held < _CYCLE_BYTES
    return lead.with_finding(severity="note") if harmless else lead


def _judge_rise(lead: Lead, window: Sequence[Capture]) -> Lead:
    finding, log = lead.finding, logbook_of(window[-1])
    if finding.severity != "error":
        return lead
    ceiling = log.ceilings.get(lead.suspect.fingerprint, 0)
    if finding.bytes_held <= ceiling * _OVER_CEILING:
        doubt = f"It has been emptied or has levelled off before, at up to {format_bytes(ceiling)}."
    elif not lead.gains and finding.device != "cpu" and finding.bytes_held < _NATIVE_BYTES:
        doubt = "That is too little to tell from a library that is still warming up."
    elif window[-1].reason == BY_TIME and not _low_water_rose(lead, window):
        doubt = "The captures fell at arbitrary moments, and the allocator's low-water mark did not rise with them."
    elif not _is_even(lead, window) and lead.suspect.fingerprint not in log.suspects:
        doubt = "It rose unevenly, as batches of different sizes do by chance."
    else:
        return lead
    return replace(lead.with_finding(severity="note", details=(*finding.details, doubt)), unsettled=True)


def _is_even(lead: Lead, window: Sequence[Capture]) -> bool:
    lengths = [logbook_of(after).beat - logbook_of(before).beat for before, after in pairwise(window)]
    rates = [gain / max(1, length) for gain, length in zip(lead.gains, lengths, strict=False)]
    return not rates or max(rates) <= _EVEN * min(rates)


def _low_water_rose(lead: Lead, window: Sequence[Capture]) -> bool:
    first, last = (logbook_of(window[at]).lows.get(lead.finding.device, 0) for at in (0, -1))
    gained = sum(lead.gains) or lead.finding.bytes_held
    return gained >= _TIMED_BYTES and last - first >= gained // 4


def _with_swept(leads: list[Lead], window: Sequence[Capture]) -> list[Lead]:
    """Captures miss the garbage that came and went between them, which the counters saw go."""
    if len(window) < 2 or window[-1].reason == BY_TIME:
        return leads
    before, after = map(logbook_of, window[-2:])
    for device, swept in after.swept.items():
        cycles = [
            at
            for at, lead in enumerate(leads)
            if lead.finding.device == device and lead.finding.freed_by_gc and is_leaking(lead)
        ]
        if not cycles or swept - logbook_of(window[0]).swept.get(device, 0) < _CYCLE_BYTES:
            continue
        made = swept - before.swept.get(device, 0) + after.levels.get(device, 0) - before.levels.get(device, 0)
        made -= sum(lead.gains[-1] for lead in leads if lead.gains and lead.finding.device == device)
        total = sum(leads[at].finding.bytes_held for at in cycles)
        for at in cycles:
            finding = leads[at].finding
            rate = made * finding.bytes_held // total // max(1, after.beat - before.beat)
            leads[at] = leads[at].with_finding(bytes_per_call=max(rate, finding.bytes_per_call or 0) or None)
    return leads
