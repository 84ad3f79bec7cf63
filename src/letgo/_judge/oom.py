"""Why a request ran out of memory, and who is to blame."""

from letgo._judge.policy import MIN_BLAMED_SHARE, MIN_SEEN_SHARE, ORDINARY_SHARES
from letgo._model.facts import KilledByKernel
from letgo._model.observation import Observation
from letgo._model.report import Finding
from letgo._model.shortage import Shortage


def oom_cause(shortage: Shortage) -> str:
    """The largest avoidable use of memory, if the request would have fitted without the avoidable ones."""
    uses = {
        "leak": shortage.leaked,
        "garbage": shortage.garbage,
        "held_past_use": shortage.past_use,
        "needless_graph": shortage.needless,
        "fragmentation": shortage.idle,
        "other_process": 0 if shortage.capped else shortage.foreign,
    }
    whole = shortage.reserved + uses["other_process"]
    notable = {cause: size for cause, size in uses.items() if size > ORDINARY_SHARES[cause] * whole}
    if sum(notable.values()) < shortage.missing:
        # With no capture, only a request that even an empty job could not have made is known to be too large.
        return "too_large" if shortage.examined or shortage.missing > shortage.allocated > 0 else "unknown"
    return max(notable, key=notable.__getitem__)


def is_to_blame(seen: Observation, shortage: Shortage, device: str) -> bool:
    if seen.device != device or not (seen.grows or seen.holder == "cycle"):
        return False
    cause, whole = ("garbage", shortage.garbage) if seen.freed_by_gc else ("leak", shortage.leaked)
    return oom_cause(shortage) == cause and seen.bytes_held >= MIN_BLAMED_SHARE * whole


def kill_cause(killed: KilledByKernel) -> str:
    """What is still rising may be data that is being loaded, and what came after the last capture is unknown."""
    if leak_behind(killed):
        return "leak"
    is_rising = any(_is_large(finding, killed) for finding in killed.rising)
    return "unknown" if is_rising or killed.size < MIN_SEEN_SHARE * killed.kill.limit else "too_large"


def leak_behind(killed: KilledByKernel) -> Finding | None:
    """A rise at each step needs no more evidence once it has filled the host."""
    leaks = (finding for finding in killed.rising if finding.severity == "error" or finding.bytes_per_call)
    return next((finding for finding in leaks if _is_large(finding, killed)), None)


def _is_large(finding: Finding, killed: KilledByKernel) -> bool:
    """The finding's figure may be from an earlier capture than that of the largest holder."""
    is_largest = killed.largest is not None and killed.largest.label in finding.holder
    size = max(finding.bytes_held, killed.largest.size if killed.largest and is_largest else 0)
    return size >= MIN_BLAMED_SHARE * killed.size
