"""The lines of a suite's report: each cause, the tests that it struck, and whether that makes it an error."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, replace

from letgo._judge.policy import MIN_CYCLE_BYTES
from letgo._judge.rules import is_left_by_import, kind_of
from letgo._model.judgement import Excuse, Judged, Judgement
from letgo._model.report import Culprit, Finding
from letgo._observe.lines import with_known_cycles, with_lines
from letgo._plugin.leftovers import GROWING_TESTS, Leftover
from letgo._render.findings import describe, with_headline
from letgo._tracing.inference import Inference
from letgo._tracing.search import infer_culprits
from letgo._tracing.sources import Sources, with_source

_MAX_INFERRED = 100


@dataclass(frozen=True)
class Entry:
    finding: Finding  # an example from one capture
    tests: Mapping[str, int]  # bytes, by node id
    # What a baseline knows it by. A cycle has one for each reference to cut, since tests tie loops together at will.
    fingerprints: tuple[str, ...]
    left_by_import: bool
    bounded: bool
    writers: tuple[Culprit, ...] = ()  # the lines that add to its container
    processes: int = 1

    def judged(self) -> Finding:
        """The finding for the whole suite."""
        finding, total = self.finding, sum(self.tests.values())
        # A lazy import leaks once in each process.
        recurs = len(self.tests) > self.processes
        if finding.kind == "cycle":
            error = recurs or (max(self.tests.values()) >= MIN_CYCLE_BYTES and not self.left_by_import)
        else:
            error = recurs and len(self.tests) >= GROWING_TESTS and total >= MIN_CYCLE_BYTES and not self.bounded
        freed = finding.bytes_freed_by_cut
        if freed and freed >= finding.bytes_held:  # the cut was checked on the example, and freed it all
            freed = total
        severity = "error" if error else "note"
        return with_headline(replace(finding, severity=severity, bytes_held=total, bytes_freed_by_cut=freed))  # type: ignore[arg-type]


def entries_of(leftovers: Sequence[Leftover], tests: Sequence[str]) -> list[Entry]:
    """Add the lines, while the process that has the code is still there."""
    ranked = sorted(leftovers, key=lambda each: (kind_of(each.seen) == "retained", -each.by_test().total()))
    culprits = infer_culprits([each.seen.suspect for each in ranked[:_MAX_INFERRED]])
    entries, inference = [], Inference(Sources(live=True), {})
    for leftover in ranked:
        [seen] = with_known_cycles([leftover.seen], {})
        [example] = with_lines([Judged(seen, Judgement(kind_of(seen), Excuse.ONE_OFF))], culprits, {})
        finding = describe(*example)
        finding = replace(finding, culprits=tuple(map(with_source, finding.culprits)))
        sizes: dict[str, int] = {}
        for test, size in leftover.by_test().items():
            sizes[tests[test]] = sizes.get(tests[test], 0) + size  # a test may be run again
        names = leftover.parts or (finding.fingerprint,)
        writers = tuple(map(with_source, inference.writers(seen.suspect))) if not leftover.bounded else ()
        entries.append(Entry(finding, sizes, names, is_left_by_import(seen), leftover.bounded, writers))
    return entries


def merged(entries: Iterable[Entry]) -> list[Entry]:
    """Join the entries of several processes by cause."""
    causes: dict[str, Entry] = {}
    for entry in sorted(entries, key=lambda entry: -len(entry.tests)):
        name = entry.finding.fingerprint
        if first := causes.get(name):
            tests = {
                test: first.tests.get(test, 0) + entry.tests.get(test, 0) for test in {**first.tests, **entry.tests}
            }
            writers = tuple(dict.fromkeys(first.writers + entry.writers))
            entry = replace(first, tests=tests, writers=writers, processes=first.processes + 1)
        causes[name] = entry
    return list(causes.values())
