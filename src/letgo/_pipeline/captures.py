"""The analysis of one process's captures, for `check`, `scope`, `why` and `analyze`."""

from collections.abc import Sequence
from dataclasses import replace

from letgo._judge.evidence import doubts_about_calls
from letgo._judge.policy import Policy
from letgo._model.capture import Capture
from letgo._model.exhibits import Exhibits
from letgo._model.report import Culprit, Report
from letgo._observe.heap.captures import observe
from letgo._observe.heap.difference import differences
from letgo._observe.heap.heaps import Heaps
from letgo._observe.heap.host_account import whole_account
from letgo._observe.heap.notebook import with_shell_named
from letgo._observe.heap.origins import with_origins
from letgo._observe.heap.timeline import timelines_of
from letgo._observe.heap.why import observe_target, weighted
from letgo._pipeline.analysis import Analysis
from letgo._render.breakdowns import change_breakdowns
from letgo._render.ledger_limits import ledger_limits
from letgo._render.limits import limits_for


def stored_culprits(captures: Sequence[Capture]) -> dict[str, tuple[Culprit, ...]]:
    return {name: found for capture in captures for name, found in capture.culprits.items() if found}


def examine(captures: Sequence[Capture], policy: Policy, unit: str = "call") -> Analysis:
    """With the unit "block", the captures enclose all that was asked about, and no more calls could follow."""
    heaps = Heaps(captures, one_block=unit == "block")
    base = base_report(heaps, unit)
    if heaps.shows_change and captures[0].reason == "manual":
        changes = change_breakdowns(differences(heaps.reaches[0], heaps.reaches[-1]), captures[-1].process.rank)
        exhibits = replace(base.exhibits, breakdowns=tuple(changes))
        base = replace(base, subject=f"{len(captures):,} captures", exhibits=exhibits)
    analysis = Analysis(base, observe(heaps, policy.strict), policy, unit)
    if heaps.one_block or not heaps.shows_change:
        return analysis
    doubts = doubts_about_calls(analysis.judged, policy, len(heaps.lengths), unit if heaps.counted else "")
    return replace(analysis, base=replace(base, limits=(*limits_for(doubts), *base.limits)))


def examine_target(capture: Capture) -> Analysis:
    heaps = Heaps([replace(capture, graph=weighted(capture.graph))])
    reach = heaps.reaches[0]
    found = with_shell_named(with_origins(observe_target(reach), heaps.captures), reach.links, one_object=True)
    return Analysis(base_report(heaps, "call"), found, Policy())


def base_report(heaps: Heaps, unit: str) -> Report:
    """All but the findings and the doubts."""
    last = heaps.captures[-1]
    limits = {limit.code: limit for capture in heaps.captures for limit in capture.limits}
    limits |= {limit.code: limit for limit in (ledger_limits(last.ledger) if last.ledger else ())}
    account, exhibits = whole_account(last, heaps.reaches[-1]), Exhibits(timelines_of(heaps, unit))
    return Report((), account, (last.process,), tuple(limits.values()), exhibits=exhibits)
