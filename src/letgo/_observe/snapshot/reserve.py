"""Memory that is reserved and cannot be used: pinned segments and private pools. Also the account."""

from collections import Counter
from collections.abc import Sequence

from letgo._model.history import Segment, State
from letgo._model.report import Account, Finding
from letgo._model.units import MIB, format_bytes
from letgo._observe.snapshot.trace import Trace
from letgo._observe.snapshot.verdicts import cause_key

MIN_STRANDED, MIN_STRANDED_SHARE = 128 * MIB, 0.25


def bytes_in(segments: Sequence[Segment], state: State) -> int:
    return sum(block.size for segment in segments for block in segment.blocks if block.state == state)


def account(trace: Trace, leaked: set[int]) -> Account:
    segments, alive = trace.history.segments, trace.alive(trace.end)
    allocated, asked = bytes_in(segments, "used"), trace.bytes_of(alive)
    leaks = trace.bytes_of(leaked.intersection(alive))
    unnamed = trace.bytes_of(a for a in alive if not trace.stack[a] and a not in leaked)
    lines = {
        "in the findings": leaks,
        "other blocks with a known line": asked - leaks - unnamed,
        "blocks with no Python stack": unnamed,
        "the allocator's rounding": allocated - asked,
        "freed, and waiting for another stream": bytes_in(segments, "pending"),
    }
    return Account(allocated, sum(segment.size for segment in segments), {k: v for k, v in lines.items() if v})


def fragmentation(trace: Trace, caused_failure: bool) -> Finding | None:
    """The free parts of segments that PyTorch cannot give back, because a block in each is still in use."""
    segments = trace.history.segments
    # An expandable segment gives back its free pages wherever they are.
    pinned = [s for s in segments if not s.pool and not s.expandable and 0 < bytes_in([s], "free") < s.size]
    stranded, reserved = bytes_in(pinned, "free"), sum(segment.size for segment in segments)
    if not stranded or not (caused_failure or stranded >= max(MIN_STRANDED, MIN_STRANDED_SHARE * reserved)):
        return None
    worst = [segment for segment in pinned if 2 * bytes_in([segment], "free") >= segment.size]
    worst = worst if 2 * bytes_in(worst, "free") >= stranded else pinned
    blame: Counter[int] = Counter()
    pins = 0
    for segment in worst:
        blocks, free = [block for block in segment.blocks if block.state != "free"], bytes_in([segment], "free")
        pins += len(blocks)
        for block in blocks:
            blame[block.stack] += free // len(blocks)
    culprits = trace.culprits(blame.items())
    size, gap = sum(s.size for s in worst), max(b.size for s in pinned for b in s.blocks if b.state == "free")
    detail = (
        f"{pins:,} blocks of {format_bytes(size - bytes_in(worst, 'free'))} in all pin {len(worst):,} segments"
        f" of {format_bytes(size)} in all. The largest gap is {format_bytes(gap)}."
    )
    # Below this size a segment is still split, so it has to be under the size of the pinned ones.
    split = max(min(segment.size for segment in worst) // MIB // 2, 21)
    other = f" Where that is not supported, set max_split_size_mb:{split}." if size > len(worst) * 42 * MIB else ""
    return Finding(
        "fragmentation",
        "note",
        trace.device,
        stranded,
        f"{format_bytes(stranded)} on {trace.device} is free, but in segments that live blocks pin",
        cause_key("fragmentation", culprits),
        culprits=culprits,
        details=(detail,),
        fix=f"Set PYTORCH_CUDA_ALLOC_CONF=expandable_segments:True.{other}",
    )


def graph_pools(trace: Trace) -> Finding | None:
    private = trace.graph_segments
    if not private:
        return None
    size, count = sum(segment.size for segment in private), len({segment.pool for segment in private})
    blocks = [(block.stack, block.size) for segment in private for block in segment.blocks if block.state == "used"]
    culprits = trace.culprits(blocks) or trace.culprits((segment.stack, segment.size) for segment in private)
    share = "Graphs that never run at once can share a pool: torch.cuda.graph(graph, pool=first.pool()). "
    return Finding(
        "graph_pool",
        "note",
        trace.device,
        size,
        f"{format_bytes(size)} on {trace.device} is in {count:,} private pool{'s' * (count > 1)} of CUDA graphs",
        cause_key("graph_pool", culprits),
        culprits=culprits,
        details=(f"{format_bytes(bytes_in(private, 'free'))} of it is free, and cannot serve other allocations.",),
        fix=f"{share * (count > 1)}A pool is released when its graphs and their outputs are deleted.",
    )


def capture_stacks(trace: Trace) -> set[int]:
    """The stacks that ran while a graph was captured."""
    return {stack for segment in trace.graph_segments for stack in segment.stacks}
