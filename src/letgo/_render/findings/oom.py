"""The words for a request that ran out of memory."""

from collections.abc import Iterator
from dataclasses import replace

from letgo._judge.oom import leak_behind
from letgo._judge.policy import MIN_BLAMED_SHARE
from letgo._model.excess import Changes, Excess
from letgo._model.facts import FailedRequest, KilledByKernel
from letgo._model.places import short_path
from letgo._model.report import Finding
from letgo._model.shortage import Shortage
from letgo._model.units import format_bytes
from letgo._render.findings.advice import fix_for
from letgo._render.findings.holders import holder_phrase
from letgo._render.findings.paths import diagram

FIXES = {
    "leak": "Mend the leak.",
    "garbage": "Break the reference cycle. Until then, letgo.guard() collects before memory runs out.",
    "held_past_use": "Let go of it before the work that fails.",
    "needless_graph": "Run that call under `torch.no_grad()`.",
    "unknown": "Run it again with a higher limit, or look at the holders of the last capture.",
    "fragmentation": "Set PYTORCH_CUDA_ALLOC_CONF=expandable_segments:True.",
    "other_process": "See who in nvidia-smi, and stop or move that process.",
    "too_large": "Use a smaller batch or sequence, activation checkpointing, lower precision or sharding.",
}
_WITHIN_A_STEP = ("too_large", "held_past_use", "needless_graph", "unknown")
_RELEASES = {
    "dead": "Let go of {names} after the last use: `del`, or assign None.",
    "replaced": "Set {names} to None before that line: the old value stays until the new one is complete.",
    "handled": "Only set a flag in the `except` block, and try again after it has ended.",
    "kept_error": "Keep the message in {names} and not the exception, or call `traceback.clear_frames(...)`.",
}


def with_words(finding: Finding, failure: FailedRequest) -> Finding:
    cause = finding.cause
    excess = next((each for each in failure.excesses if each.cause == cause), None)
    summary = _summary(failure.shortage, cause, finding.device, excess)
    finding = replace(finding, summary=summary, details=_details(failure, cause), fix=FIXES[cause])
    if cause == "leak" and failure.blamed:
        lead, others = failure.blamed[0], len(failure.blamed) - 1
        holders = holder_phrase(lead) + f", and {others} more holder{'s' * (others > 1)}" * bool(others)
        finding = replace(finding, summary=f"{summary}, {holders}", fix=fix_for(lead) or finding.fix)
    if excess and excess.why:
        finding = replace(finding, fix=_RELEASES[excess.why].format(names=_names(excess)))
    if excess and excess.holder and (cut := excess.holder.cut):
        finding = replace(finding, path=diagram(cut), bytes_freed_by_cut=excess.size)
    return finding


def with_kill(finding: Finding, killed: KilledByKernel) -> Finding:
    summary, size = "the kernel killed a process for lack of host memory", format_bytes(killed.size)
    limit = "The container's limit is" if killed.kill.is_container else "The machine has"
    seen = (
        f"The last capture shows {size}, apart from mapped files." if killed.size else "There was no capture before it."
    )
    details = (f"{limit} {format_bytes(killed.kill.limit)}. {seen}",)
    if leak := leak_behind(killed):
        return replace(
            finding, summary=f"{summary}: a leak, {leak.holder}", details=details, culprits=leak.culprits, fix=leak.fix
        )
    if (largest := killed.largest) and largest.size >= MIN_BLAMED_SHARE * killed.size:
        summary += f": the largest holder was {largest.label}, with {format_bytes(largest.size)}"
    return replace(finding, summary=summary, details=details, fix="Keep less in memory at once, or raise the limit.")


def _names(excess: Excess) -> str:
    *others, last = [f"`{name}`" for name in excess.names] or [""]
    return f"{', '.join(others)} and {last}" if others else last


def _held(excess: Excess) -> str:
    size, names = format_bytes(excess.size), _names(excess)
    if excess.cause == "needless_graph":
        return f"{size} was saved for a backward pass that never comes" + f", in the graph of {names}" * bool(names)
    if excess.why == "handled":
        return f"the traceback of a caught error held {size}"
    if excess.why == "kept_error":
        return f"the traceback of the error in {names} held {size}"
    return f"{names} held {size} that is never read again"


def _summary(shortage: Shortage, cause: str, device: str, excess: Excess | None) -> str:
    reasons = {
        "leak": f"a leak holds {format_bytes(shortage.leaked)}",
        "garbage": f"{format_bytes(shortage.garbage)} was waiting to be freed",
        "fragmentation": f"{format_bytes(shortage.idle)} was reserved and free, but in pieces that could not serve it",
        "other_process": f"{format_bytes(shortage.foreign)} of the device was in use outside this allocator",
        "too_large": "the job needs more than there is",
        "unknown": "letgo could not see what held the memory",
    }
    reason = _held(excess) if excess else reasons[cause]
    size = f" of {format_bytes(shortage.requested)}" if shortage.requested else ""
    return f"a request{size} failed on {device}: {reason}"


def _details(failure: FailedRequest, cause: str) -> tuple[str, ...]:
    shortage, later, too_large = failure.shortage, failure.later_steps, cause == "too_large"
    state = f"{format_bytes(shortage.allocated)} was allocated and {format_bytes(shortage.reserved)} reserved"
    free = "" if shortage.device_free is None else f"; the device had {format_bytes(shortage.device_free)} free"
    found = [f"At that moment {state}{free}."]
    if cause == "leak" and shortage.leaked > shortage.allocated:
        found.append("That leaves out what no tensor owns, and what Python freed as the exception went up the stack.")
    if shortage.capped:
        found.append(
            "The device had room, so the limit was most likely a per-process cap (set_per_process_memory_fraction)."
        )
    if too_large and (wasted := shortage.leaked + shortage.garbage):
        found.append(f"Freeing the {format_bytes(wasted)} that leaks would not have changed that.")
    for excess in failure.excesses:
        if excess.cause != cause and excess.size >= MIN_BLAMED_SHARE * shortage.allocated:
            line = excess.culprits[0]
            found.append(f"Also, {_held(excess)} ({short_path(line.file)}:{line.line}).")
    if too_large and failure.changes:
        found += _changes(failure.changes)
    if failure.count > 1:
        found.append(f"{failure.count:,} requests failed in all; this was number {failure.number:,}.")
    if later > 0:
        found.append(f"The program went on for {later:,} more step{'s' * (later > 1)}.")
    if too_large and not failure.has_source:
        found.append("The program's source is missing or has changed: check that the largest holders are needed.")
    if failure.can_replay and not failure.handled and cause in _WITHIN_A_STEP:
        found.append(
            "`letgo peak` in place of `letgo run` shows what the peak is made of, and the edits that lower it."
        )
    if not shortage.examined:
        found.append("No capture could be taken then. Any holders that are listed are from the one before.")
    return tuple(found)


def _changes(changes: Changes) -> Iterator[str]:
    if changes.new_optimizer_state:
        size = format_bytes(changes.new_optimizer_state)
        yield f"The first step fitted because the optimizer's state, {size}, is made only at its end."
    for larger in changes.inputs:
        yield f"`{larger.name}` is {larger.now}; at step {changes.step:,} it was {larger.before}."
    for gain in changes.gains:
        yield f"Since step {changes.step:,}, {format_bytes(gain.size)} more is {holder_phrase(gain.holder)}."
