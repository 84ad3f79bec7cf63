"""Why a request ran out of memory, and who is to blame."""

from letgo._judge.policy import MIN_BLAMED_SHARE, ORDINARY_SHARES
from letgo._model.observation import Observation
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
