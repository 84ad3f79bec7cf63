"""What changed between snapshots of one process."""

from bisect import bisect_left
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import replace
from itertools import pairwise

from letgo._model.exhibits import Share
from letgo._model.history import NO_STACK, Block, History, Stack
from letgo._model.report import Finding, Kind, Limit, Report, ranked
from letgo._model.units import format_bytes
from letgo._observe.snapshot import phases
from letgo._observe.snapshot.device import MAX_FINDINGS, TOO_LITTLE
from letgo._observe.snapshot.exhibits import breakdown
from letgo._observe.snapshot.trace import Trace
from letgo._observe.snapshot.verdicts import FIND_HOLDER, MIN_BYTES, cause_key

MIN_NEW_BLOCKS = 3

Census = dict[str, list[Block]]  # the blocks in use, by allocating line


def same_process(earlier: History, later: History) -> bool:
    """A snapshot names no process, but a process keeps its segments, and its history repeats itself."""
    one, other = ({(s.address, 0 if s.expandable else s.size) for s in h.segments} for h in (earlier, later))
    if not one & other:
        return False
    ours, theirs = earlier.lifetimes.time, later.lifetimes.time
    start = bisect_left(later.lifetimes.born, 0)
    if ours and ours[-1] and start < len(theirs) and theirs[start] <= ours[-1] <= theirs[-1]:
        return ours[-1] in theirs and (len(ours) < 2 or ours[-2] < theirs[start] or ours[-2] in theirs)
    if ours and start < len(theirs) and 0 < ours[-1] < theirs[start] and not start and earlier.alive(earlier.events):
        return False  # a new run with the same addresses: it began later, and with nothing allocated
    return 2 * len(one & other) >= min(len(one), len(other))


def with_difference(report: Report, traces: Sequence[Trace]) -> Report:
    """Add to the report on the last snapshot what the earlier ones show."""
    last, counts = traces[-1], [_census(trace) for trace in traces]
    gains = {line: _total(blocks) - _total(counts[0].get(line, [])) for line, blocks in counts[-1].items()}
    shares = [
        Share(line, gain, max(len(counts[-1][line]) - len(counts[0].get(line, [])), 1))
        for line, gain in gains.items()
        if gain > 0
    ]
    change = breakdown("Growth since the first snapshot, by allocating line", last, shares)
    exhibits = replace(report.exhibits, breakdowns=(change,) * bool(shares) + report.exhibits.breakdowns)
    codes = {limit.code for limit in report.limits}
    if not codes & {*TOO_LITTLE, "history_wrapped"}:
        return replace(report, exhibits=exhibits)  # the last history has seen it all, step by step
    named = {(culprit.file, culprit.line) for finding in report.findings for culprit in finding.culprits}
    findings = []
    for share in change.shares[:MAX_FINDINGS]:
        if share.size >= MIN_BYTES and share.label in gains:
            finding = _finding(last, [count.get(share.label, []) for count in counts])
            if finding and not any((culprit.file, culprit.line) in named for culprit in finding.culprits[:1]):
                findings.append(finding)
    limits = [limit for limit in report.limits if limit.code not in TOO_LITTLE]
    if codes & TOO_LITTLE and any(finding.severity == "note" for finding in findings):
        message = "Some lines hold more than before, which may be state or activations. Take three or more snapshots,"
        limits.append(Limit("few_snapshots", f"{message} at the same point of later steps.", inconclusive=True))
    return replace(report, findings=ranked([*report.findings, *findings]), limits=tuple(limits), exhibits=exhibits)


def _census(trace: Trace) -> Census:
    blocks = defaultdict(list)
    for segment in trace.history.segments:
        for block in segment.blocks:
            if block.state == "used":
                blocks[trace.label(block.stack)].append(block)
    return blocks


def _finding(last: Trace, series: list[list[Block]]) -> Finding | None:
    """One line's blocks, in each snapshot. The last has more bytes than the first."""
    before, after = series[0], series[-1]
    stacks = [last.stacks[stack] for stack in {block.stack for block in after}]
    steady = len(series) > 2 and all(_total(a) < _total(b) and len(a) < len(b) for a, b in pairwise(series))
    if len(after) <= len(before) or (not steady and all(map(_is_state, stacks))):
        return None
    kept = {block.address for block in before} <= {block.address for block in after}
    # Two snapshots may catch a forward or backward pass at different layers.
    passing = after[0].stack == NO_STACK or any(map(phases.in_module_call, stacks))
    error = len(after) - len(before) >= MIN_NEW_BLOCKS and kept and (steady or (bool(before) and not passing))
    kind: Kind = "unknown_holder" if error else "retained"
    culprits = last.culprits((block.stack, block.size) for block in after)
    gain = format_bytes(_total(after) - _total(before))
    history = ", ".join(f"{len(blocks):,}" for blocks in series[-8:])
    return Finding(
        kind,
        "error" if error else "note",
        last.device,
        _total(after),
        f"{gain} more on {last.device} than in the first snapshot, {format_bytes(_total(after))} in all",
        cause_key(kind, culprits),
        unit="step",
        culprits=culprits,
        details=(f"Blocks in use in each snapshot: {history}.",),
        fix=f"Drop the result of this line after its step, or move it to the CPU. {FIND_HOLDER}" if error else "",
    )


def _is_state(stack: Stack) -> bool:
    return bool(phases.optimizer_call(stack)) or phases.in_loading(stack)


def _total(blocks: list[Block]) -> int:
    return sum(block.requested for block in blocks)
