"""The words for host memory that only the system's totals show."""

from letgo._model import facts
from letgo._model.host import FILES, MALLOC_FREE, MALLOC_USED, PINNED, SHARED
from letgo._model.observation import Observation
from letgo._model.units import format_bytes

_MAX_PIDS = 4
_PLACES = {
    MALLOC_USED: "taken from malloc",
    MALLOC_FREE: "free in malloc's heap, in holes that it can neither use again nor return",
    PINNED: "in PyTorch's pinned memory",
    SHARED: "in shared memory",
    FILES: "in more and more mapped files",
}
_ELSEWHERE = "mapped outside malloc"
_OTHER_MALLOC = "set MALLOC_MMAP_THRESHOLD_=131072 or preload jemalloc, so that large blocks go back to the system"


def host_phrase(seen: Observation) -> str:
    """Empty where an object holds the bytes."""
    if children := seen.fact(facts.InChildren):
        count = len(children.pids)
        name = f" `{children.name}`" * bool(children.name)
        return f"in {count:,} child processes{name}" if count > 1 else f"in the child process{name}"
    rise = seen.fact(facts.ResidentRise)
    if rise is None or seen.cut:
        return ""
    return _PLACES.get(rise.line, _ELSEWHERE) + ", with no holder that letgo can see" * (rise.line != MALLOC_FREE)


def host_detail(fact: facts.ResidentRise | facts.InChildren, seen: Observation, unit: str) -> str:
    if isinstance(fact, facts.InChildren):
        pids = ", ".join(map(str, fact.pids[:_MAX_PIDS])) + ", ..." * (len(fact.pids) > _MAX_PIDS)
        return f"letgo does not run in pid {pids}, and sees only the size."
    if not seen.cut:
        return "The resident size rises by this much, apart from arrays and Python objects."
    rate = f"{format_bytes(fact.rate)} per {unit if seen.trend.counted else 'capture'}"
    if fact.line == MALLOC_FREE:
        return (
            f"The arrays are small, but {rate} stays free in malloc's heap. Probably each lands in the hole that a "
            "large buffer left, which is then too small for the next."
        )
    return f"{rate} is {_PLACES.get(fact.line, _ELSEWHERE)}, which these objects probably release when they die."


def host_fix(seen: Observation) -> str:
    """Empty where the holder's own advice fits."""
    if seen.has(facts.CopiedOnWrite):
        return "Keep the entries in one NumPy array (not of objects), tensor or Arrow table, which all workers share."
    if seen.has(facts.InChildren):
        return "Look for the leak in that program, or start it anew from time to time."
    rise = seen.fact(facts.ResidentRise)
    if rise and rise.line == MALLOC_FREE:
        if seen.cut:
            return (
                f"Keep Python values (`.tolist()`, `.item()`), or fill one array made beforehand. Or {_OTHER_MALLOC}."
            )
        return f"Use buffers of a few fixed sizes, or {_OTHER_MALLOC}."
    if rise and seen.cut and seen.cut.pattern in ("sequence", "table"):
        container = f"`{seen.cut.name}`" if seen.cut.name else "the container"
        return f"Close each entry when done with it and remove it from {container}, or bound their number."
    if rise and not seen.cut:
        return "Release what each step maps or compiles. If shapes vary, pad them to a few sizes."
    return ""
