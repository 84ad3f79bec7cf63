"""Memory that is reserved and cannot be used: pinned segments and private pools. Also the account."""

from collections.abc import Sequence

from letgo._model import facts
from letgo._model.history import Segment, State
from letgo._model.observation import Observation
from letgo._model.report import Account
from letgo._observe.snapshot.trace import Trace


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


def pinned_segments(trace: Trace) -> Observation | None:
    """The free parts of segments that PyTorch cannot give back, because a block in each is still in use."""
    segments = trace.history.segments
    # An expandable segment gives back its free pages wherever they are.
    pinned = [s for s in segments if not s.pool and not s.expandable and 0 < bytes_in([s], "free") < s.size]
    if not (stranded := bytes_in(pinned, "free")):
        return None
    worst = [segment for segment in pinned if 2 * bytes_in([segment], "free") >= segment.size]
    worst = worst if 2 * bytes_in(worst, "free") >= stranded else pinned
    blame = []
    for segment in worst:
        blocks, free = [block for block in segment.blocks if block.state != "free"], bytes_in([segment], "free")
        blame += [(block.stack, free // len(blocks)) for block in blocks]
    fact = facts.PinnedSegments(
        sizes=tuple(segment.size for segment in worst),
        blocks=len(blame),
        used=bytes_in(worst, "used") + bytes_in(worst, "pending"),
        largest_gap=max(block.size for segment in pinned for block in segment.blocks if block.state == "free"),
        reserved=sum(segment.size for segment in segments),
    )
    return Observation("", trace.device, stranded, culprits=trace.culprits(blame), facts=(fact,))


def graph_pools(trace: Trace) -> Observation | None:
    if not (private := trace.graph_segments):
        return None
    blocks = [(block.stack, block.size) for segment in private for block in segment.blocks if block.state == "used"]
    culprits = trace.culprits(blocks) or trace.culprits((segment.stack, segment.size) for segment in private)
    fact = facts.GraphPools(len({segment.pool for segment in private}), bytes_in(private, "free"))
    return Observation("", trace.device, sum(segment.size for segment in private), culprits=culprits, facts=(fact,))
