"""The words for what a PyTorch snapshot shows."""

from dataclasses import replace

from letgo._model import facts
from letgo._model.judgement import Excuse, Judgement
from letgo._model.observation import Observation
from letgo._model.places import short_path
from letgo._model.report import Finding
from letgo._model.units import MIB, format_bytes
from letgo._render.wording import counted

_FIND_HOLDER = "A snapshot does not show who holds it; `letgo run` on the same program does."
_DROP = f"Drop the result of this line after its step, or move it to the CPU. {_FIND_HOLDER}"
_LEAST_SPLIT = 21  # MiB; PyTorch refuses a smaller max_split_size_mb
_PURPOSES = {
    "levels_off": "It stopped growing, as a cache does when it is full.",
    "replaces": "Older blocks of that size are freed at the same pace, as in a queue of fixed length.",
    "finished": "That loop ran once and ended, so these look like its results.",
    "generating": "It grows with each token, as a key-value cache does until its request ends.",
    "outer_loop": "They are freed where a longer round of work ends, so this looks deliberate.",
    "graphs": "They were allocated while CUDA graphs were captured, so they look like the graphs' inputs.",
    "sweep": "Most of the step's tensors grew with it, as they do when the inputs get larger.",
}

Words = tuple[str, list[str], str]  # summary, details, fix


def with_words(finding: Finding, seen: Observation, judgement: Judgement) -> Finding | None:
    """None if the observation is not a snapshot's."""
    match seen.facts:
        case (facts.KeptBlocks() as kept, *_):
            bursts = seen.fact(facts.FreedInBursts)
            summary, details, fix = _pile(seen, bursts) if bursts else _growth(seen, kept)
            if not seen.culprits or seen.culprits[0].evidence == "inferred":
                details.append(
                    f"No Python stack was recorded for them{', as in a backward pass' * bool(seen.culprits)}."
                )
        case (facts.BlockCounts(counts, gain), *_):
            more = f"{format_bytes(gain)} more on {seen.device} than in the first snapshot"
            summary, fix = f"{more}, {format_bytes(seen.bytes_held)} in all", _DROP
            details = [f"Blocks in use in each snapshot: {', '.join(f'{count:,}' for count in counts[-8:])}."]
        case (facts.PinnedSegments() as pinned, *_):
            summary, details, fix = _fragmentation(seen, pinned)
        case (facts.GraphPools() as pools, *_):
            summary, details, fix = _graph_pools(seen, pools)
        case _:
            return None
    if expected := seen.fact(facts.Expected):
        details.append(_PURPOSES[expected.purpose])
    elif judgement.excuse == Excuse.RECORD:
        details.append(f"Up to {format_bytes(judgement.threshold)} per step is taken for a record of results.")
    needs_fix = judgement.excuse in (None, Excuse.RESERVED)
    return replace(finding, summary=summary, details=tuple(details), fix=fix if needs_fix else "")


def with_reserve(oom: Finding, failure: facts.FailedRequest, reserve: facts.Reserve) -> Finding:
    """Add what the segments say of a failed request. The usual fix for fragmentation may not apply to them."""
    shortage, details, fix = failure.shortage, list(oom.details), oom.fix
    if reserve.pending:
        details.insert(1, f"{format_bytes(reserve.pending)} of it was freed and waiting for another stream.")
    if oom.cause == "too_large" and shortage.device_free is not None and not shortage.capped:
        details.append(
            f"PyTorch could reach {format_bytes(shortage.reserved + shortage.device_free)} in all. If the device"
            " is much larger, another process or library had the rest, which a snapshot does not record."
        )
    elif oom.cause == "fragmentation" and 2 * reserve.free_in_graph_pools > shortage.idle:
        fix = "Most of it is in CUDA graph pools: capture fewer graphs, or let them share a pool."
    elif oom.cause == "fragmentation" and 2 * reserve.free_in_pools > shortage.idle:
        fix = "Most of it is in private pools: delete a MemPool once it is done with, or pass use_on_oom=True."
    elif oom.cause == "fragmentation" and reserve.expandable:
        fix = "Expandable segments are on already: allocate long-lived tensors before the short-lived ones."
    return replace(oom, details=tuple(details), fix=fix)


def _growth(seen: Observation, kept: facts.KeptBlocks) -> Words:
    held = format_bytes(seen.bytes_held)
    summary = f"{format_bytes(seen.trend.rate)} per step on {seen.device}, {held} so far"
    if not seen.grows:
        summary = f"{held} on {seen.device}, kept from {kept.steps:,} steps"
    if kept.swelling:
        details = [f"At each of {kept.steps:,} steps it was replaced by a larger tensor."]
        return summary, details, "Bound what this line accumulates, or move it to the CPU."
    older = f", and {kept.older:,} from before the history," if kept.older else ""
    when = " when memory ran out" * kept.at_failure
    details = [f"{kept.count - kept.older:,} blocks from {kept.steps:,} steps{older} were still in use{when}."]
    if kept.lines > 1 or kept.like_graph:
        what = f"{kept.lines} lines" if kept.lines > 1 else "Many tensors of one forward pass"
        details.append(f"{what} grow together, as when a loss or an output is kept with its autograd graph.")
        return summary, details, f"Keep `loss.item()` or `output.detach()`, not the tensor. {_FIND_HOLDER}"
    return summary, details, _DROP


def _pile(seen: Observation, bursts: facts.FreedInBursts) -> Words:
    where = ""
    if len(bursts.lines) > 1:
        where = ", on unrelated lines, as garbage does when the collector happens to run"
    elif line := next(iter(bursts.lines), None):
        where = f", at {short_path(line.file)}:{line.line}"
    rate, held = format_bytes(seen.trend.rate), format_bytes(seen.bytes_held)
    return (
        f"{rate} per step on {seen.device} piles up to {held} before it is freed",
        [f"They went in {counted(bursts.count, 'burst')}{where}."],
        "If the collector frees them, break the reference cycle, which `letgo run` on the same program shows."
        " If a list holds them, empty it sooner.",
    )


def _fragmentation(seen: Observation, pinned: facts.PinnedSegments) -> Words:
    size, count = sum(pinned.sizes), len(pinned.sizes)
    detail = (
        f"{pinned.blocks:,} blocks of {format_bytes(pinned.used)} in all pin {count:,} segments"
        f" of {format_bytes(size)} in all. The largest gap is {format_bytes(pinned.largest_gap)}."
    )
    fix = "Set PYTORCH_CUDA_ALLOC_CONF=expandable_segments:True."
    if size > count * 2 * _LEAST_SPLIT * MIB:  # smaller segments are split whatever the setting
        fix += (
            f" Where that is not supported, set max_split_size_mb:{max(min(pinned.sizes) // MIB // 2, _LEAST_SPLIT)}."
        )
    return (
        f"{format_bytes(seen.bytes_held)} on {seen.device} is free, but in segments that live blocks pin",
        [detail],
        fix,
    )


def _graph_pools(seen: Observation, pools: facts.GraphPools) -> Words:
    share = "Graphs that never run at once can share a pool: torch.cuda.graph(graph, pool=first.pool()). "
    return (
        f"{format_bytes(seen.bytes_held)} on {seen.device} is in {counted(pools.count, 'private pool')} of CUDA graphs",
        [f"{format_bytes(pools.free)} of it is free, and cannot serve other allocations."],
        f"{share * (pools.count > 1)}A pool is released when its graphs and their outputs are deleted.",
    )
