"""Words a suspect as a finding, and decides whether it is an error."""

from collections import Counter
from dataclasses import replace

from letgo._model.places import library_of, short_path
from letgo._model.report import Culprit, Finding, Kind, fingerprint
from letgo._model.units import KIB, MIB, format_bytes
from letgo._observe.snapshot import phases
from letgo._observe.snapshot.piles import peak
from letgo._observe.snapshot.suspects import Suspect
from letgo._observe.snapshot.trace import Trace

# A list of scalar losses is everywhere, and harms nobody.
MIN_BYTES, MIN_BYTES_PER_STEP = MIB, 16 * KIB
_ACTIVATIONS = 4  # blocks a step from inside a model; a kept output is one or two
FIND_HOLDER = "A snapshot does not show who holds it; `letgo run` on the same program does."

_EXCUSES = {
    "levels_off": "It stopped growing, as a cache does when it is full.",
    "replaces": "Older blocks of that size are freed at the same pace, as in a queue of fixed length.",
    "finished": "That loop ran once and ended, so these look like its results.",
    "generating": "It grows with each token, as a key-value cache does until its request ends.",
    "outer_loop": "They are freed where a longer round of work ends, so this looks deliberate.",
    "graphs": "They were allocated while CUDA graphs were captured, so they look like the graphs' inputs.",
    "sweep": "Most of the step's tensors grew with it, as they do when the inputs get larger.",
    "": "That is too little to matter so far.",
}


def cause_key(kind: Kind, culprits: tuple[Culprit, ...], *more: str) -> str:
    """A fingerprint from the first culprit. The user's folder differs from one machine to the next."""
    if not culprits:
        return fingerprint(kind, *more)
    file = culprits[0].file
    return fingerprint(kind, short_path(file) if library_of(file) else file.rpartition("/")[2], culprits[0].function)


def finding_of(trace: Trace, suspect: Suspect) -> Finding | None:
    piles = suspect.pattern == "piles"
    held = peak(trace, suspect.allocations)[0] if piles else trace.bytes_of(suspect.allocations)
    matters = held >= MIN_BYTES or (suspect.bytes_per_step >= MIN_BYTES_PER_STEP and not suspect.excuse)
    error = matters and not suspect.excuse
    if not matters and (piles or suspect.excuse):
        return None
    kind: Kind = "retained" if not error else "late_free" if piles else "unknown_holder"
    culprits = trace.culprits_of(suspect.allocations)
    summary, details, fix = (_pile_words if piles else _growth_words)(trace, suspect, held)
    if not culprits:
        culprits = _backward_callers(trace)
        details.append("No Python stack was recorded for them" + (", as in a backward pass." if culprits else "."))
    if not error:
        details.append(_EXCUSES[suspect.excuse])
    key = cause_key(kind, culprits, str(trace.size[suspect.allocations[-1]]))
    rate = None if suspect.excuse in ("levels_off", "replaces") else suspect.bytes_per_step
    return Finding(
        kind,
        "error" if error else "note",
        trace.device,
        held,
        summary,
        key,
        bytes_per_call=rate,
        unit="step",
        culprits=culprits,
        details=tuple(details),
        fix=fix if error else "",
    )


def told_apart(findings: list[Finding]) -> list[Finding]:
    """Two lines of one function share a fingerprint; their order tells them apart and survives a line shift."""
    seen: Counter[tuple[str, str]] = Counter()
    result = []
    for finding in sorted(findings, key=lambda finding: [culprit.line for culprit in finding.culprits[:1]]):
        earlier = seen[finding.fingerprint, finding.device]
        seen[finding.fingerprint, finding.device] += 1
        result.append(
            replace(finding, fingerprint=fingerprint(finding.fingerprint, str(earlier))) if earlier else finding
        )
    return result


def _growth_words(trace: Trace, suspect: Suspect, held: int) -> tuple[str, list[str], str]:
    blocks, rate = suspect.allocations, format_bytes(suspect.bytes_per_step)
    summary = f"{rate} per step on {trace.device}, {format_bytes(held)} so far"
    if suspect.excuse:
        summary = f"{format_bytes(held)} on {trace.device}, kept from {len(suspect.steps):,} steps"
    when = "" if suspect.moment == trace.end else " when memory ran out"
    if suspect.pattern == "swells":
        details = [f"At each of {len(suspect.steps):,} steps it was replaced by a larger tensor."]
        return summary, details, "Bound what this line accumulates, or move it to the CPU."
    older = sum(allocation < trace.first for allocation in blocks)
    origin = f", and {older:,} from before the history," if older else ""
    details = [f"{len(blocks) - older:,} blocks from {len(suspect.steps):,} steps{origin} were still in use{when}."]
    lines = {trace.line(stack) for stack in {trace.stack[allocation] for allocation in blocks}}
    in_model = sum(phases.in_module_call(trace.stacks[trace.stack[a]]) for a in blocks if a >= trace.first)
    if len(lines) > 1 or in_model >= _ACTIVATIONS * len(suspect.steps):
        what = f"{len(lines)} lines" if len(lines) > 1 else "Many tensors of one forward pass"
        details.append(f"{what} grow together, as when a loss or an output is kept with its autograd graph.")
        return summary, details, f"Keep `loss.item()` or `output.detach()`, not the tensor. {FIND_HOLDER}"
    return summary, details, f"Drop the result of this line after its step, or move it to the CPU. {FIND_HOLDER}"


def _pile_words(trace: Trace, suspect: Suspect, held: int) -> tuple[str, list[str], str]:
    loop, freed_by = suspect.loop, trace.history.lifetimes.freed_by
    places = Counter(
        trace.line(freed_by[a])
        for a in suspect.allocations
        if trace.died[a] < trace.end and loop.step(trace.died[a]) - loop.step(trace.born[a]) >= 2
    )
    count = len(suspect.steps)
    bursts = f"They went in {count:,} burst{'s' * (count > 1)}"
    if len(places) > 1:
        bursts += ", on unrelated lines, as garbage does when the collector happens to run"
    elif place := next(iter(places), None):
        bursts += f", at {short_path(place.file)}:{place.line}"
    summary = f"{format_bytes(suspect.bytes_per_step)} per step on {trace.device} piles up to {format_bytes(held)}"
    fix = (
        "If the collector frees them, break the reference cycle, which `letgo run` on the same program shows."
        " If a list holds them, empty it sooner."
    )
    return f"{summary} before it is freed", [f"{bursts}."], fix


def _backward_callers(trace: Trace) -> tuple[Culprit, ...]:
    seeds = [(stack, len(uses)) for stack, uses in trace.by_stack.items() if phases.backward_call(trace.stacks[stack])]
    return tuple(replace(culprit, evidence="inferred") for culprit in trace.culprits(seeds)[:1])
