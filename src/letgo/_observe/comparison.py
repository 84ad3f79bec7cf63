"""Sets observations beside a control's, and beside each other."""

from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import replace

from letgo._judge.policy import CONTROL_TOLERANCE_SHARE
from letgo._model.facts import DeviceRate, OverControl
from letgo._model.observation import Observation


def over_control(observations: Sequence[Observation], control: Sequence[Observation]) -> Iterator[Observation]:
    """Keep only the excess. The control's own causes count first, then its like leaks on the same device."""
    twins, names = {seen.fingerprint: seen for seen in control}, {seen.fingerprint for seen in observations}
    spare: Counter[tuple[str, str]] = Counter()
    for other in twins.values():
        if other.fingerprint not in names:
            spare[other.holder, other.device] += other.bytes_per_call or 0
    for seen in observations:
        twin, rate = twins.get(seen.fingerprint), seen.bytes_per_call
        if not rate:
            alike = twin and (twin.grows == seen.grows or seen.holder == "cycle")
            if not (twin and alike) or seen.bytes_held > twin.bytes_held * (1 + CONTROL_TOLERANCE_SHARE):
                yield seen
            continue
        allowed = (twin.bytes_per_call or 0) if twin else min(rate, spare[seen.holder, seen.device])
        spare[seen.holder, seen.device] -= 0 if twin else allowed
        if not allowed:
            yield seen
        elif (excess := rate - allowed) > allowed * CONTROL_TOLERANCE_SHARE:
            seen = seen.with_freed(seen.bytes_freed and seen.bytes_freed * excess // rate)
            seen = replace(seen, bytes_held=seen.bytes_held * excess // rate, trend=replace(seen.trend, rate=excess))
            yield seen.with_facts(OverControl(allowed))


def with_device_rates(observations: Sequence[Observation]) -> list[Observation]:
    totals: Counter[str] = Counter()
    for seen in observations:
        totals[seen.device] += seen.bytes_per_call or 0
    return [seen.with_facts(DeviceRate(totals[seen.device])) if seen.bytes_per_call else seen for seen in observations]
