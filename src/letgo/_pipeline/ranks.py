"""Merges the reports of a job's processes, and points out the rank that differs."""

from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import replace
from statistics import median_low

from letgo._judge.policy import MIN_ODD_RANK_BYTES, MIN_ODD_RANK_RATIO, Policy
from letgo._judge.rules import judge
from letgo._model.exhibits import Exhibits, RankTotal
from letgo._model.facts import HeavyRank
from letgo._model.observation import Observation
from letgo._model.peak import Peak
from letgo._model.report import Account, Finding, Limit, Process, Report, Verdict, fingerprint, ranked
from letgo._observe.native.lines import OTHERS
from letgo._render import ranks as words
from letgo._render.findings import describe

MAX_DRAWN_RANKS, MAX_WORDINGS, MAX_WORLD_SIZE = 4, 3, 1 << 20


def merge(reports: Sequence[Report], whole_job: bool = True) -> Report:
    """Each report is one process's. With `whole_job`, a rank that has no report is missing and not just left out."""
    reports = sorted(reports, key=rank_of)
    gaps = tuple(_missing(reports)) if whole_job else ()
    if len(reports) == 1:
        alone = with_rank(reports[0], rank_of(reports[0]))
        return replace(alone, limits=alone.limits + gaps)
    ranks = {rank_of(report) for report in reports}
    findings = list(_findings(reports, ranks))
    findings += _heavy_ranks(reports, findings)
    processes = tuple(process for report in reports for process in report.processes)
    count = words.subject(len({(each.host, each.pid) for each in processes if each.pid}), len(ranks), len(reports))
    limits = (*gaps, *_limits(reports, ranks))
    merged = Report(ranked(findings), _account(reports), processes, limits, count, _exhibits(reports, findings))
    steps, about_peak = max(report.steps for report in reports), all(report.about_peak for report in reports)
    return replace(merged, peaks=_peaks(reports), steps=steps, about_peak=about_peak)


def verdict_on_node(report: Report, supervisor: Process) -> Verdict:
    """A node does not answer for the ranks that other commands started."""
    ranks = {process.rank for process in report.processes if process.rank < process.world_size}
    local_size = max((process.local_size for process in report.processes), default=0)
    if 0 < local_size <= len(ranks) or (not local_size and supervisor.world_size > 1):
        report = replace(report, limits=tuple(limit for limit in report.limits if limit.code != "missing_ranks"))
    return report.verdict


def rank_of(report: Report) -> int:
    return report.processes[0].rank if report.processes else 0


def with_rank(report: Report, rank: int) -> Report:
    exhibits = report.exhibits
    return replace(
        report,
        findings=tuple(replace(finding, ranks=(rank,)) for finding in report.findings),
        processes=tuple(replace(process, rank=rank) for process in report.processes),
        peaks=tuple(replace(peak, rank=rank) for peak in report.peaks),
        exhibits=replace(
            exhibits,
            timelines=tuple(replace(timeline, rank=rank) for timeline in exhibits.timelines),
            segments=tuple(replace(segment, rank=rank) for segment in exhibits.segments),
            breakdowns=tuple(replace(breakdown, rank=rank) for breakdown in exhibits.breakdowns),
        ),
    )


def _peaks(reports: Sequence[Report]) -> tuple[Peak, ...]:
    """Every rank's, but pictures of only the largest."""
    peaks = [replace(peak, rank=rank_of(report)) for report in reports for peak in report.peaks]
    peaks.sort(key=lambda peak: -peak.size)
    drawn = [at for at, peak in enumerate(peaks) if peak.picture][:MAX_DRAWN_RANKS]
    return tuple(peak if at in drawn else replace(peak, picture=None) for at, peak in enumerate(peaks))


def _findings(reports: Sequence[Report], ranks: set[int]) -> Iterator[Finding]:
    groups = defaultdict(list)
    for report in reports:
        seen: Counter[object] = Counter()
        for finding in report.findings:
            # Each rank has its own GPU. A process with the same finding on two of them keeps both.
            key = finding.fingerprint, finding.cause, finding.device.partition(":")[0]
            groups[key, seen[key]].append((rank_of(report), finding))
            seen[key] += 1
    for group in groups.values():
        yield _merged(group, ranks)


def _merged(group: list[tuple[int, Finding]], all_ranks: set[int]) -> Finding:
    """Take the finding of the worst rank, so that sizes are one rank's and never a sum."""
    group = [pair for pair in group if pair[1].severity == "error"] or group
    rank, worst = max(group, key=lambda pair: (pair[1].bytes_held, bool(pair[1].culprits)))
    ranks = sorted({rank for rank, _ in group})
    sizes = [finding.bytes_held for _, finding in group]
    details = words.spread(ranks, all_ranks)
    if len(ranks) > 1 and min(sizes) < max(sizes):
        odd = worst.bytes_held > MIN_ODD_RANK_RATIO * median_low(sizes)
        details += (words.whose_figures(rank, median_low(sizes) if odd else min(sizes), odd),)
    culprits = worst.culprits or next((finding.culprits for _, finding in group if finding.culprits), ())
    return replace(worst, ranks=tuple(ranks), culprits=culprits, details=(*worst.details, *details))


def _heavy_ranks(reports: Sequence[Report], findings: list[Finding]) -> list[Finding]:
    """A few ranks that hold much more than the others, where no error of their own says why."""
    totals: Counter[int] = Counter()
    devices = {}
    for report in reports:
        for device, account in report.account.items():
            if device != "cpu":
                totals[rank_of(report)] += account.allocated
                devices[rank_of(report)] = device
    usual = median_low(totals.values()) if totals else 0
    explained = {rank for f in findings if f.severity == "error" and len(f.ranks) < len(totals) for rank in f.ranks}
    heavy = sorted(
        r for r, size in totals.items() if size > max(MIN_ODD_RANK_RATIO * usual, usual + MIN_ODD_RANK_BYTES)
    )
    if not (heavy := [rank for rank in heavy if rank not in explained]):
        return []
    rank = max(heavy, key=totals.__getitem__)
    seen = Observation(fingerprint("heavy rank"), devices[rank], totals[rank] - usual, facts=(HeavyRank(usual),))
    return [replace(describe(seen, judge(seen, Policy())), ranks=tuple(heavy))]


def _missing(reports: Sequence[Report]) -> Iterator[Limit]:
    ranks = {rank_of(report) for report in reports}
    stated = max((process.world_size or 0 for report in reports for process in report.processes), default=0)
    # Snapshots state no world size, and people often record only some ranks.
    expected = range(min(stated, MAX_WORLD_SIZE)) if stated > 1 else range(min(ranks), min(max(ranks), MAX_WORLD_SIZE))
    if absent := [rank for rank in expected if rank not in ranks]:
        yield words.missing_ranks(absent, inconclusive=stated > 1)


def _limits(reports: Sequence[Report], all_ranks: set[int]) -> Iterator[Limit]:
    by_code: dict[str, dict[Limit, set[int]]] = defaultdict(lambda: defaultdict(set))
    for report in reports:
        for limit in report.limits:
            by_code[limit.code][limit].add(rank_of(report))
    for wordings in by_code.values():
        if len(wordings) > MAX_WORDINGS:  # they differ in their figures
            first = max(wordings, key=lambda limit: limit.inconclusive)
            yield words.on_ranks(first, set().union(*wordings.values()), all_ranks, example=min(wordings[first]))
        else:
            yield from (words.on_ranks(limit, ranks, all_ranks) for limit, ranks in wordings.items())


def _account(reports: Sequence[Report]) -> dict[str, Account]:
    """Summed over the processes that use a device of that name, so that no byte is left out."""
    accounts = defaultdict(list)
    for report in reports:
        for device, account in report.account.items():
            accounts[device].append(account)
    merged = {}
    for device in sorted(accounts, key=lambda device: (len(device), device)):
        lines: Counter[str] = Counter()
        for account in accounts[device]:
            lines.update(account.lines)
        if accounts[device][1:]:
            del lines[OTHERS]  # each process counts the job's others there
        allocated, reserved = (sum(getattr(a, name) for a in accounts[device]) for name in ("allocated", "reserved"))
        residents = [account.resident for account in accounts[device] if account.resident is not None]
        merged[device] = Account(allocated, reserved, dict(lines), sum(residents) if residents else None)
    return merged


def _exhibits(reports: Sequence[Report], findings: list[Finding]) -> Exhibits:
    """Every rank's totals, but drawings of only a few: those that differ, and an ordinary one."""
    rarest = sorted(findings, key=lambda finding: (finding.severity != "error", len(finding.ranks)))
    odd = list(dict.fromkeys(finding.ranks[0] for finding in rarest))[: MAX_DRAWN_RANKS - 1]
    drawn = sorted(reports, key=lambda r: odd.index(rank_of(r)) if rank_of(r) in odd else len(odd))[:MAX_DRAWN_RANKS]
    exhibits = [with_rank(report, rank_of(report)).exhibits for report in drawn]
    return Exhibits(
        tuple(timeline for one in exhibits for timeline in one.timelines),
        tuple(segment for one in exhibits for segment in one.segments),
        tuple(breakdown for one in exhibits for breakdown in one.breakdowns),
        tuple(
            RankTotal(rank_of(report), device, account.allocated, account.reserved)
            for report in reports
            for device, account in report.account.items()
        ),
    )
