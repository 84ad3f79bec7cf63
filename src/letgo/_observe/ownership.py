"""Adds native memory to the observation of the objects that own it."""

from dataclasses import replace

from letgo._model.facts import AlsoHolds, NativeShare, ObjectsGained
from letgo._model.observation import Observation
from letgo._model.series import Trend


def gained(seen: Observation) -> ObjectsGained:
    return seen.fact(ObjectsGained) or ObjectsGained()


def credit(seen: Observation, share: NativeShare) -> Observation:
    """An observation has one device. Where the share is on another, the larger amount decides which."""
    seen, rate = seen.with_facts(share), share.trend.rate if share.trend.lasting else 0
    if share.trend.lasting:  # the native blocks may show a recurrence that the captures missed
        own_rate = seen.trend.rate if seen.trend.lasting else 0
        trend, suspect = Trend("lasting", own_rate, share.trend.counted), replace(seen.suspect, recurs=True)
        seen = replace(seen, trend=trend, suspect=suspect)
    if seen.device != share.device:
        if seen.trend.rate >= rate if seen.trend.rate and rate else seen.bytes_held > share.size:
            return seen
        if seen.bytes_held:
            seen = seen.with_facts(AlsoHolds(seen.device, seen.bytes_held, Trend()))
        seen = replace(seen, device=share.device, bytes_held=0, trend=replace(seen.trend, rate=0))
    seen = seen.with_freed(seen.bytes_freed if seen.bytes_held else None)
    trend = replace(seen.trend, rate=seen.trend.rate + rate)
    return replace(seen, bytes_held=seen.bytes_held + share.size, trend=trend)
