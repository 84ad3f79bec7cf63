"""Joins observations to the lines that tracing found, and to the catalogue of known leaks."""

import os
from collections.abc import Iterable, Mapping
from dataclasses import replace

from letgo._catalogue.known_leaks import known_leak
from letgo._model.facts import KnownLeak, SameLine
from letgo._model.judgement import Judged
from letgo._model.observation import Observation
from letgo._model.report import Culprit, fingerprint

Culprits = Mapping[str, tuple[Culprit, ...]]  # by fingerprint


def with_lines(judged: Iterable[Judged], culprits: Culprits, versions: Mapping[str, str]) -> list[Judged]:
    """What one line makes is one cause, and becomes one observation."""
    merged: dict[object, Judged] = {}
    for seen, judgement in sorted(judged, key=lambda each: -each.seen.bytes_held):
        lines = culprits.get(seen.fingerprint, ())
        seen = _with_culprits(seen, lines)
        if judgement.kind != "retained":
            seen = _with_known_leak(seen, ((line.file, line.function) for line in lines), versions)
        first = seen.culprits[0] if seen.culprits else None
        line = (first.file, first.line) if first and first.evidence == "observed" else seen.fingerprint
        key = line, judgement.kind, judgement.severity, seen.device
        known = merged.get(key)
        merged[key] = known._replace(seen=_sum(known.seen, seen)) if known else Judged(seen, judgement)
    return list(merged.values())


def with_known_cycles(observations: Iterable[Observation], versions: Mapping[str, str]) -> list[Observation]:
    """A cycle needs no tracing to be recognised: the function is the holder of a reference in its cut."""
    found = []
    for seen in observations:
        loops = seen.cut.other_paths if seen.cut and seen.holder == "cycle" else ()
        holders = (reference.holder.label for loop in loops for reference in loop if reference.cut)
        found.append(_with_known_leak(seen, ((label.file, label.name) for label in holders), versions))
    return found


def _with_known_leak(seen: Observation, places: Iterable[tuple[str, str]], versions: Mapping[str, str]) -> Observation:
    leak = next(filter(None, (known_leak(file, function) for file, function in places)), None)
    if leak is None or not leak.may_be_in(versions) or seen.has(KnownLeak):
        return seen
    return seen.with_facts(KnownLeak(leak.package, leak.versions, leak.remedy, leak.on_import))


def _with_culprits(seen: Observation, culprits: tuple[Culprit, ...]) -> Observation:
    traced = {(culprit.file, culprit.line, culprit.evidence == "allocation") for culprit in culprits}
    recorded = (
        one
        for one in seen.culprits
        if (one.file, one.line, one.evidence == "allocation" and not one.caller) not in traced
    )
    name = seen.fingerprint
    if culprits and not seen.cut:  # the line is all that tells it from others of its kind
        name = fingerprint(name, os.path.basename(culprits[0].file), culprits[0].function)
    return replace(seen, fingerprint=name, culprits=(*culprits, *recorded))


def _sum(first: Observation, second: Observation) -> Observation:
    freed = None if first.bytes_freed is None else first.bytes_freed + (second.bytes_freed or 0)
    rate = first.trend.rate + (second.bytes_per_call or 0) if first.bytes_per_call else first.trend.rate
    return replace(
        first.with_freed(freed).with_facts(SameLine(second)),
        fingerprint=min(first.fingerprint, second.fingerprint),
        bytes_held=first.bytes_held + second.bytes_held,
        trend=replace(first.trend, rate=rate),
    )
