"""The lines of a suite's report: each cause, and the tests that met it."""

from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace

from letgo._capture.identity import this_process
from letgo._judge.policy import Policy
from letgo._judge.rules import judge
from letgo._model.judgement import Judged
from letgo._model.observation import Observation
from letgo._model.report import Culprit, Finding
from letgo._observe.lines import with_known_cycles, with_lines
from letgo._observe.suite import over_tests
from letgo._plugin.leftovers import Leftover
from letgo._render.findings import describe
from letgo._tracing.inference import Inference
from letgo._tracing.search import infer_culprits
from letgo._tracing.sources import Sources, with_source

_MAX_INFERRED = 100


@dataclass(frozen=True)
class Entry:
    example: Observation  # from one capture
    tests: Counter[str]  # bytes, by node id
    # What a baseline knows it by. A cycle has one for each reference to cut, since tests tie loops together at will.
    fingerprints: tuple[str, ...]
    bounded: bool
    writers: tuple[Culprit, ...] = ()  # the lines that add to its container
    processes: int = 1

    def finding(self) -> Finding:
        """For the whole suite."""
        seen = over_tests(self.example, self.tests.values(), self.processes, self.bounded)
        return describe(seen, judge(seen, Policy()), "test")


def entries_of(leftovers: Sequence[Leftover], tests: Sequence[str]) -> list[Entry]:
    """Add the lines, while the process that has the code is still there."""
    ranked = sorted(leftovers, key=lambda each: (not each.may_leak, -each.by_test().total()))
    culprits = infer_culprits([each.seen.suspect for each in ranked[:_MAX_INFERRED]])
    entries, inference, versions = [], Inference(Sources(live=True), {}), this_process().versions
    for leftover in ranked:
        [seen] = with_known_cycles([leftover.seen], versions)
        [(seen, _)] = with_lines([Judged(seen, judge(seen, Policy()))], culprits, versions)
        seen = replace(seen, culprits=tuple(map(with_source, seen.culprits)))
        sizes: Counter[str] = Counter()
        for test, size in leftover.by_test().items():
            sizes[tests[test]] += size  # a test may be run again
        writers = tuple(map(with_source, inference.writers(seen.suspect))) if not leftover.bounded else ()
        entries.append(Entry(seen, sizes, leftover.parts or (seen.fingerprint,), leftover.bounded, writers))
    return entries


def merged(entries: Iterable[Entry]) -> list[Entry]:
    """Join the entries of several processes by cause."""
    causes: dict[str, Entry] = {}
    for entry in sorted(entries, key=lambda entry: -len(entry.tests)):
        name = entry.example.fingerprint
        if first := causes.get(name):
            writers = tuple(dict.fromkeys(first.writers + entry.writers))
            tests = first.tests.copy()
            tests.update(entry.tests)
            entry = replace(first, tests=tests, writers=writers, processes=first.processes + 1)
        causes[name] = entry
    return list(causes.values())
