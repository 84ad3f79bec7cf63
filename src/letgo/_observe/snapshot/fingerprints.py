"""Names a snapshot's observations by their first line. Users' suppressions depend on these names."""

from collections import Counter
from collections.abc import Iterable, Iterator
from dataclasses import replace

from letgo._model.judgement import Judged
from letgo._model.places import library_of, short_path
from letgo._model.report import fingerprint


def with_fingerprints(judged: Iterable[Judged]) -> Iterator[Judged]:
    """An observation with no line comes with a part of its own in place of a fingerprint, or with none."""
    counts: Counter[tuple[str, str]] = Counter()
    for seen, judgement in sorted(judged, key=lambda each: [culprit.line for culprit in each.seen.culprits[:1]]):
        kind = "retained" if judgement.excuse and judgement.kind == "unknown_holder" else judgement.kind
        parts = [seen.fingerprint] if seen.fingerprint else []
        for first in seen.culprits[:1]:  # the user's folder differs from one machine to the next
            parts = [
                short_path(first.file) if library_of(first.file) else first.file.rpartition("/")[2],
                first.function,
            ]
        name = fingerprint(kind, *parts)
        # Lines of one function are told apart by their order, which survives a shift.
        earlier = counts[name, seen.device]
        counts[name, seen.device] += 1
        yield Judged(replace(seen, fingerprint=fingerprint(name, str(earlier)) if earlier else name), judgement)
