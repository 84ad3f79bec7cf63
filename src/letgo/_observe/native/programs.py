"""The report on a program that only the ledger watched."""

from collections import defaultdict
from collections.abc import Iterator
from dataclasses import replace

from letgo._model.exhibits import Breakdown, Exhibits, Share
from letgo._model.ledger import Ledger, Pile, Reading, Site, device_name
from letgo._model.report import Account, Finding, Kind, Limit, Process, Report, fingerprint, ranked
from letgo._model.units import format_bytes
from letgo._observe.native.limits import ledger_limits
from letgo._observe.native.lines import native_lines
from letgo._observe.native.origins import Origin, origin_of
from letgo._observe.native.piles import MIN_BYTES, leaked_pile
from letgo._observe.native.timeline import timelines

Group = tuple[int, Origin]  # with the device


def analyze_ledger(ledger: Ledger) -> Report:
    groups: dict[Group, list[Site]] = defaultdict(list)
    for site in ledger.sites:
        groups[_cause(site)].append(site)
    findings = [*_leaks(ledger), *_unfreed(ledger), *_refusals(ledger)]
    limits = list(ledger_limits(ledger, needed=True))
    if ledger.status < 0 and ledger.state == "recording":
        message = (
            f"{ledger.program} was killed or is still running. Its ledger ends {ledger.now.time / 1e6:.1f} s after "
            "CUDA started, and what it would have freed at exit counts as not freed."
        )
        limits.append(Limit("ledger_unfinished", message))
    allocations = sum(site.allocations for site in ledger.sites)
    return Report(
        findings=ranked(replace(finding, ranks=(ledger.rank,)) for finding in findings),
        account={device_name(reading.device): _account(ledger, reading) for reading in ledger.readings},
        processes=(Process(ledger.rank, ledger.host, ledger.pid),),
        limits=tuple(limits),
        subject=f"{allocations:,} CUDA allocation{'s' * (allocations != 1)} of {ledger.program}",
        exhibits=Exhibits(timelines=timelines(ledger), breakdowns=tuple(_breakdowns(groups, ledger.rank))),
    )


def _cause(site: Site) -> Group:
    """One allocating line is one cause, whoever called it."""
    origin = origin_of(site)
    return site.device, replace(origin, culprits=origin.culprits[:1], chain=(), classes=frozenset())


def _leaks(ledger: Ledger) -> Iterator[Finding]:
    causes: dict[tuple[Group, bool], list[tuple[Site, Pile]]] = defaultdict(list)
    for site in ledger.sites:
        if pile := leaked_pile(site):
            causes[_cause(site), pile.fate == "freed"].append((site, pile))
    for (_, freed), members in causes.items():
        site, tallest = max(members, key=lambda member: member[1].size)
        # Piles that did not stand at the same time do not add up.
        piles = [p for _, p in members if p is tallest or p.began.time <= tallest.topped.time <= p.ended.time]
        size, count = sum(pile.size for pile in piles), sum(pile.count for pile in piles)
        rise = _seconds(tallest.topped.time - tallest.began.time)
        if freed:
            fate = "piled up, then went in a burst"
            detail = (
                f"It rose for {rise}, and half was gone {_seconds(tallest.ended.time - tallest.topped.time)} later."
            )
            fix = (
                "Free each block when its call is done with it. A finalizer runs when the host's heap fills, and "
                "device memory does not fill it."
            )
        else:
            fate = "and never freed"
            end = "its context was destroyed" if tallest.fate == "reclaimed" else "the ledger ended"
            detail = f"It rose for {rise}, and was still there when {end}."
            fix = "Free the block on every path out of the call, the error paths included."
        summary = f"{_product(size, count)} {_where(site)}{' ' if freed else ', '}{fate}"
        finding = _finding("late_free" if freed else "unknown_holder", site, size, summary, detail, fix)
        yield replace(finding, bytes_per_call=round(size / count))


def _unfreed(ledger: Ledger) -> Iterator[Finding]:
    """Not an error: many programs leave their working set to the end of the process."""
    causes: dict[Group, list[Site]] = defaultdict(list)
    for site in ledger.sites:
        if site.size and not site.allocator and not leaked_pile(site):
            causes[_cause(site)].append(site)
    for sites in causes.values():
        size, count = sum(site.size for site in sites), sum(site.count for site in sites)
        if size >= MIN_BYTES:
            summary = f"{_product(size, count)} {_where(sites[0])}, held to the end with no sign of a leak"
            yield replace(_finding("retained", sites[0], size, summary), severity="note")


def _refusals(ledger: Ledger) -> Iterator[Finding]:
    """A program that frees and tries again, or that ends well, has dealt with its failure."""
    readings = {reading.device: reading for reading in ledger.readings}
    for site in ledger.sites:
        if not site.failed_last or ledger.status == 0:
            continue
        reading = readings.get(site.device, Reading(site.device))
        neighbours = [other for other in ledger.sites if other.device == site.device]
        leaked = sum(pile.size for other in neighbours if (pile := leaked_pile(other)))
        others = max(0, reading.used - reading.process) if reading.process else 0
        short = max(1, site.failed_size - (reading.total - reading.used))
        if leaked >= short:
            cause, why = "leak", f"Without the {format_bytes(leaked)} that piled up, it would have fitted."
        elif others >= short and others >= reading.total / 100:
            cause, why = "other_process", f"Other processes held {format_bytes(others)}."
        else:
            cause, why = "too_large", "Nothing had piled up that would have made room for it."
        free = f", with {format_bytes(reading.total - reading.used)} free" if reading.total else ""
        summary = f"a request for {format_bytes(site.failed_size)} {_where(site)} failed{free}"
        yield replace(_finding("oom", site, sum(s.read_size for s in neighbours), summary, why), cause=cause)


def _finding(kind: Kind, site: Site, size: int, summary: str, detail: str = "", fix: str = "") -> Finding:
    origin = origin_of(site)
    return Finding(
        kind=kind,
        severity="error",
        device=device_name(site.device),
        bytes_held=size,
        summary=summary,
        fingerprint=fingerprint(kind, *origin.identity),
        culprits=origin.culprits,
        details=tuple(filter(None, (origin.stack, detail))),
        fix=fix,
    )


def _where(site: Site) -> str:
    place = "of page-locked host memory" if site.device < 0 else f"on {device_name(site.device)}"
    return f"{place} from {origin_of(site).name}"


def _product(size: int, count: int) -> str:
    if count <= 1:
        return format_bytes(size)
    return f"{format_bytes(size / count).replace('.0 ', ' ')} x {count:,} = {format_bytes(size)}"


def _seconds(microseconds: int) -> str:
    return f"{microseconds / 1e6:.1f} s" if microseconds >= 1e6 else f"{microseconds / 1e3:.0f} ms"


def _account(ledger: Ledger, reading: Reading) -> Account:
    sites = [site for site in ledger.sites if site.device == reading.device and site.kind != "managed"]
    allocated = sum(site.read_size for site in sites)
    pooled = sum(site.read_size for site in sites if site.pool in reading.pools)
    reserved = allocated + reading.rounding + reading.graphs + max(0, sum(reading.pools.values()) - pooled)
    return Account(allocated, reserved, native_lines(ledger, reading, {}))


def _breakdowns(groups: dict[Group, list[Site]], rank: int) -> Iterator[Breakdown]:
    for device in sorted({device for device, _ in groups if device >= 0}):
        shares = [
            Share(origin.label, sum(site.read_size for site in sites), sum(site.read_count for site in sites))
            for (where, origin), sites in groups.items()
            if where == device
        ]
        if len(shares := [share for share in shares if share.size]) > 1:
            shares.sort(key=lambda share: -share.size)
            yield Breakdown("Near the peak", device_name(device), tuple(shares), rank)
