"""From the captures of one process to a report."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace

from letgo._graph.index import Links
from letgo._graph.reachability import Reach
from letgo._model.capture import Capture
from letgo._model.exhibits import Exhibits
from letgo._model.report import Culprit, Limit, Report, ranked
from letgo._model.suspect import Suspect
from letgo._observe.heap.account import account_of
from letgo._observe.heap.cycles import find_cycles
from letgo._observe.heap.difference import differences
from letgo._observe.heap.growth import Growth
from letgo._observe.heap.holders import largest_holders
from letgo._observe.heap.notebook import with_shell_named
from letgo._observe.heap.origins import with_origins
from letgo._observe.heap.retained import find_retained
from letgo._observe.heap.timeline import timelines_of
from letgo._observe.heap.unexplained import account_for, find_gaps, host_overhead
from letgo._observe.heap.why import explain_target, weighted
from letgo._observe.lead import Lead, Rules, headline
from letgo._observe.native.caches import without_caches
from letgo._observe.native.flows import find_flows
from letgo._observe.native.leads import NativeLeads
from letgo._observe.native.limits import ledger_limits
from letgo._observe.trend import LONGEST_PERIOD, Clock
from letgo._observe.verdict import attribute

_DEFAULT_RULES = Rules()


@dataclass(frozen=True)
class Analysis:
    """Findings without their lines, and what tracing needs to find those."""

    base: Report  # all but the findings
    leads: tuple[Lead, ...]
    worded: bool = False  # the summaries need no amount before them

    @property
    def suspects(self) -> list[Suspect]:
        """In the order of the report."""
        leads = sorted(self.leads, key=lambda lead: (lead.finding.severity != "error", -lead.finding.bytes_held))
        return [lead.suspect for lead in leads]

    @property
    def unsettled(self) -> bool:
        return any(lead.unsettled for lead in self.leads)

    def report(self, culprits: Mapping[str, tuple[Culprit, ...]]) -> Report:
        versions = self.base.processes[0].versions if self.base.processes else None
        findings = attribute([lead.finding for lead in self.leads], culprits, versions)
        ranks = tuple(process.rank for process in self.base.processes)
        worded = findings if self.worded else map(headline, findings)
        return replace(self.base, findings=ranked(replace(finding, ranks=ranks) for finding in worded))


def stored_culprits(captures: Sequence[Capture]) -> dict[str, tuple[Culprit, ...]]:
    return {name: found for capture in captures for name, found in capture.culprits.items() if found}


def examine(captures: Sequence[Capture], rules: Rules = _DEFAULT_RULES) -> Analysis:
    reaches = [Reach(Links(capture.graph)) for capture in captures]
    clock = Clock(captures)
    gaps = find_gaps(captures, reaches, clock)
    flows = find_flows(captures, reaches, clock, rules.strict)
    native = bool(flows) or any(gap.kept.state == "lasting" or gap.collected.state == "lasting" for gap in gaps)
    growth = Growth(reaches, clock, rules)
    leads = [*find_cycles(captures, reaches, clock, rules, with_handles=native), *growth.leads()]
    leads = NativeLeads(captures[-1], clock, rules).add(flows, leads)
    for gap in gaps:
        leads = account_for(gap, leads, clock, rules, host_overhead(captures, clock))
    leads = without_caches(leads, flows, captures, clock)
    if len(captures) == 1:
        leads += largest_holders(reaches[0])
    else:
        claimed = growth.claimed if clock.positions[-1:] == [len(captures) - 1] else ()
        leads += find_retained(reaches[0], reaches[-1], claimed, rules)
    leads = [_apply(rules, lead) for lead in with_origins(leads, captures) if lead.finding.bytes_held]
    leads = with_shell_named(leads, reaches[-1].links)
    base = _base(captures, reaches[-1], _evidence_limits(captures, leads, clock, rules))
    exhibits = Exhibits(timelines=timelines_of(captures, reaches, rules.unit))
    if len(captures) > 1 and captures[0].reason == "manual":
        changes = tuple(differences(reaches[0], reaches[-1], captures[-1].process.rank))
        base, exhibits = replace(base, subject=f"{len(captures):,} captures"), replace(exhibits, breakdowns=changes)
    return Analysis(replace(base, exhibits=exhibits), tuple(leads))


def examine_target(capture: Capture) -> Analysis:
    capture = replace(capture, graph=weighted(capture.graph))
    reach = Reach(Links(capture.graph))
    leads = with_shell_named(with_origins(explain_target(reach), [capture]), reach.links, one_object=True)
    return Analysis(_base([capture], reach, []), tuple(leads), worded=True)


def _apply(rules: Rules, lead: Lead) -> Lead:
    return lead.with_finding(severity="error") if rules.strict and lead.finding.kind == "retained" else lead


def _base(captures: Sequence[Capture], reach: Reach, limits: list[Limit]) -> Report:
    seen = {limit.code: limit for capture in captures for limit in capture.limits}
    seen |= {limit.code: limit for limit in (ledger_limits(captures[-1].ledger) if captures[-1].ledger else ())}
    return Report(
        account=account_of(captures[-1], reach), processes=(captures[-1].process,), limits=(*limits, *seen.values())
    )


def _evidence_limits(captures: Sequence[Capture], leads: Sequence[Lead], clock: Clock, rules: Rules) -> list[Limit]:
    if rules.complete or len(captures) == 1:
        return []
    if len(clock.calls) < 2 and any(
        lead.unsettled or (not clock.calls and lead.finding.kind == "retained") for lead in leads
    ):
        need = f"at least three {rules.unit}s" if clock.counted else "three or more captures"
        return [Limit("too_few_calls", f"Memory rose, but it takes {need} to tell growth from warm-up.", True)]
    if rules.too_short and any(lead.unsettled for lead in leads):
        message = (
            "Memory was still rising when the budget of time or memory ran out, and it takes more than "
            f"{LONGEST_PERIOD} {rules.unit}s to rule out a pattern with a period. Use a smaller input."
        )
        return [Limit("budget_spent", message, True)]
    return []
