"""All the captures of one process, of whatever kind, as one report."""

from collections.abc import Mapping, Sequence
from dataclasses import replace

from letgo._graph.index import Links
from letgo._graph.reachability import Reach
from letgo._model.capture import Capture
from letgo._model.exhibits import Breakdown, Share
from letgo._model.graph import ROOT_ROLES
from letgo._model.logbook import AT_EXIT, AT_OOM, AT_STEP, BY_TIME
from letgo._model.report import Culprit, Finding, Limit, Report, ranked
from letgo._model.suspect import Suspect
from letgo._model.units import KIB, MIB
from letgo._observe.heap.account import account_of
from letgo._observe.heap.captures import Analysis, examine
from letgo._observe.heap.holders import largest_holders
from letgo._observe.job.coverage import late_climbs
from letgo._observe.job.doubts import limits_for
from letgo._observe.job.forecast import roughly, steps_left
from letgo._observe.job.refusal import as_when_raised, is_to_blame, leads_at_refusal, refusal_finding, shortage_of
from letgo._observe.job.series import FLOOR, is_leaking, is_too_short, judge_series, judged_logs, logbook_of
from letgo._observe.lead import Lead, Rules
from letgo._observe.oom import cause_of
from letgo._observe.trend import LONGEST_PERIOD

_HOLDER_BYTES = 64 * KIB
_NOTED_BYTES = 16 * MIB  # of garbage that was left once; most jobs have a little


class Examination:
    """`captures` are oldest first. `judged` is judge_series of their series, where the caller already has it."""

    def __init__(self, captures: Sequence[Capture], judged: Analysis | None = None) -> None:
        self._latest = captures[-1]
        self._log = logbook_of(self._latest)
        # Once there are steps, what piles up between two of them (an evaluation, say) counts only at an OOM.
        self._series = series_in(captures, AT_STEP if self._log.steps else BY_TIME)
        self._failed = next(map(as_when_raised, reversed(series_in(captures, AT_OOM))), None)
        walked = [capture for capture in captures if capture.graph.nodes or capture.ledger]
        self._shown = self._failed or (walked[-1] if walked else self._latest)
        self._reach = Reach(Links(self._shown.graph))
        analysis = (judged or judge_series(self._series)) if self._series else _judge_alone(self._shown)
        self._base, self._leads = analysis.base, list(analysis.leads)
        self._refusal = self._failed and logbook_of(self._failed).refusal
        if self._failed and self._refusal:
            earlier = [capture for capture in captures if capture.time < self._failed.time]
            self._add_refusal(earlier, self._failed, self._refusal.device)
        self._leads = [lead for lead in self._leads if _is_worth_saying(lead)]

    @property
    def suspects(self) -> list[Suspect]:
        return [lead.suspect for lead in self._leads if lead.finding.severity == "error"]

    def report(self, culprits: Mapping[str, tuple[Culprit, ...]]) -> Report:
        process, leads = self._latest.process, self._leads
        holders = list(largest_holders(self._reach, self._refusal.device if self._refusal else None))
        exhibits = self._base.exhibits
        if self._shown.reason in (AT_STEP, BY_TIME):
            exhibits = replace(exhibits, breakdowns=tuple(_breakdowns(holders, process.rank)))
        else:  # someone wants to know who holds what
            holders = [_in_flight(holder) for holder in holders if holder.finding.bytes_held >= _HOLDER_BYTES]
            leads = leads + [holder for holder in holders if not any(_repeats(holder, lead) for lead in leads)]
        account = account_of(self._shown, self._reach)
        limits = dict.fromkeys((*self._limits(), *self._base.limits, *self._shown.limits, *self._latest.limits))
        base = Report((), account, (process,), tuple(limits), self._subject(), exhibits)
        report = Analysis(base, tuple(leads)).report(culprits)
        findings = list(report.findings)
        if self._refusal:
            ended, compared = self._latest.reason == AT_EXIT, len(self._before) > 1
            oom = refusal_finding(self._refusal, self._shortage, findings, self._log, ended, compared)
            findings.insert(0, replace(oom, ranks=(process.rank,)))
        elif self._series:
            findings = [self._with_forecast(finding, findings) for finding in findings]
        return replace(report, findings=ranked(findings))

    def _add_refusal(self, earlier: Sequence[Capture], failed: Capture, device: str) -> None:
        assert self._refusal
        steps = logbook_of(failed).steps
        timed = [capture for capture in series_in(earlier, BY_TIME) if logbook_of(capture).steps == steps]
        self._before = timed if len(timed) > 1 else series_in(earlier, AT_STEP) or timed
        known = self._leads if self._series else []
        if self._before and self._before[-1].reason == BY_TIME and self._log.steps:
            known = [*known, *judge_series(self._before).leads]
        then = leads_at_refusal(self._before, known, failed)
        self._shortage = shortage = shortage_of(self._refusal, then, self._reach)
        # Whatever filled the device is no warm-up, and has no period.
        blamed = [lead for lead in then if is_to_blame(lead.finding, shortage, device, cause_of(shortage))]
        leads = {lead.suspect.fingerprint: lead for lead in self._leads}
        leads |= {lead.suspect.fingerprint: lead.with_finding(severity="error") for lead in blamed}
        self._leads = list(leads.values())

    def _with_forecast(self, finding: Finding, findings: Sequence[Finding]) -> Finding:
        left = steps_left(findings, finding.device, self._series[-1])
        if left is None or finding.severity != "error" or not finding.bytes_per_call:
            return finding
        step = logbook_of(self._series[-1]).steps
        forecast = f"At the rate of step {step:,}, {finding.device} would be out of memory in {roughly(left)}."
        return replace(finding, details=(*finding.details, forecast))

    def _subject(self) -> str:
        steps = self._log.steps
        return f"{steps:,} step{'s' * (steps > 1)}" if steps else "the program"

    def _limits(self) -> list[Limit]:
        if self._refusal and (self._log.fatal or self._refusal.step == self._log.steps):
            return []
        if not self._log.steps:
            message = (
                "No steps were seen, so only growth of several MiB could be found. Call letgo.step() once for each "
                "request or iteration, or name the function with --step."
            )
            return [Limit("no_steps", message)]
        if is_too_short(self._series) and (self._log.rising or any(map(is_leaking, self._leads))):
            message = f"Memory was rising, but it takes {LONGEST_PERIOD + 3} steps to tell growth from warm-up."
            return [Limit("too_few_steps", message, inconclusive=True)]
        if climbs := limits_for(late_climbs(self._log, judged_logs(self._series))):
            return list(climbs)
        if self._log.cut_short and not self._log.ceilings:
            message = "Memory began to rise near the end, too late to tell growth from warm-up. Run more steps."
            return [Limit("too_few_steps", message, inconclusive=True)]
        return []


def series_in(captures: Sequence[Capture], reason: str) -> list[Capture]:
    return [capture for capture in captures if capture.reason == reason]


def _judge_alone(capture: Capture) -> Analysis:
    analysis = examine([capture], Rules(unit="step", lenient_cycles=True, floor=FLOOR))
    cycles = [lead for lead in analysis.leads if lead.finding.kind == "cycle"]
    if logbook_of(capture).collector_on:  # a model whose layers each have a loop, and that is no longer needed
        cycles = [lead.with_finding(severity="note") for lead in cycles]
    return replace(analysis, leads=tuple(cycles))


def _is_worth_saying(lead: Lead) -> bool:
    finding = lead.finding
    if finding.severity == "error" or is_leaking(lead):
        return True
    return finding.bytes_held >= _NOTED_BYTES if finding.kind == "cycle" else bool(lead.room or lead.gains)


def _in_flight(holder: Lead) -> Lead:
    """In the middle of a line, the operands on Python's stack have no holder to be seen."""
    root = holder.suspect.root
    if root is None or root.label.role in ROOT_ROLES:
        return holder
    summary = f"{holder.finding.summary.partition('kept by ')[0]}kept by a running expression, or by native code"
    return holder.with_finding(summary=summary, fix="")


def _repeats(holder: Lead, lead: Lead) -> bool:
    """Whether the other's finding already has this holder's bytes."""
    starts = [[reference.name for reference in each.suspect.path[:1]] for each in (holder, lead)]
    size = holder.finding.bytes_held
    return starts[0] == starts[1] and abs(lead.finding.bytes_held - size) * 4 <= size


def _breakdowns(holders: Sequence[Lead], rank: int) -> list[Breakdown]:
    breakdowns = []
    for device in dict.fromkeys(lead.finding.device for lead in holders):
        findings = [lead.finding for lead in holders if lead.finding.device == device]
        shares = [Share(f.summary.removeprefix("kept by "), f.bytes_held) for f in findings if f.bytes_held >= MIB]
        breakdowns += [Breakdown("Largest holders", device, tuple(shares), rank)] if shares else []
    return breakdowns
