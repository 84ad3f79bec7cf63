"""Watches the references from a root to a cut, for the line that changes one."""

import _signal  # type: ignore[import-not-found]  # `signal` wraps it in Python code
import atexit
import contextvars
from _thread import get_ident
from collections.abc import Callable, Sequence
from types import FrameType

from letgo._capture.backends.registry import active_backends
from letgo._model.names import is_hidden
from letgo._model.places import library_of
from letgo._model.report import Culprit
from letgo._model.suspect import Reference
from letgo._tracing import probes
from letgo._tracing.bytecode import NAMED
from letgo._tracing.probes import Pointer
from letgo._tracing.sightings import Stack, Watch, blame, stack_of

_MAX_STEPS, _MAX_SIGHTINGS = 6, 10_000


class _Gauge:
    """A reading, and the places at which it changed."""

    def __init__(self, read: Callable[[], object], counts: bool = False) -> None:
        self.read, self.counts, self.value = read, counts, read()
        self.sightings: list[Stack] = []
        self.undone: list[Stack] = []  # additions that a removal has matched
        self.sure: set[Stack] = set()  # no other thread had run since the reading before

    def note(self, value: object, frame: FrameType, line: int, is_sure: bool) -> None:
        before, self.value = self.value, value
        if self.counts and value < before:  # type: ignore[operator]
            if self.sightings:
                self.undone = [self.sightings.pop()]
        elif value is not None and len(self.sightings) < _MAX_SIGHTINGS:
            self.sightings.append(stack := stack_of(frame, line))
            self.sure.update([stack] * is_sure)


class HolderWatch(Watch):
    def __init__(
        self, path: Sequence[Reference], siblings: Sequence[int], grows: bool, live: dict[int, Pointer]
    ) -> None:
        """`live` leads to the objects at the addresses that `addresses_of` gave."""
        at = next((at for at, reference in enumerate(path) if reference.cut), len(path) - 1)
        self._path, self._grows = path[max(0, at + 1 - _MAX_STEPS) : at + 1], grows
        self._keeps_callback = any(
            r.target.label.role == "function" or r.target.label.type == "partial" for r in path[at : at + 2]
        )
        names = [reference.holder.label for reference in self._path if reference.via in NAMED]
        self._is_users = bool(names and names[-1].file) and not library_of(names[-1].file)
        self._grows_inside = grows and [reference.via for reference in path[at + 1 : at + 2]] == ["internal"]
        self._target = live.get(path[at].target.address) if grows else None
        self._sources: list[Pointer | None] = []
        for reference in self._path:
            self._sources.append(_find(reference, live, self._sources[-1:]))
        self._siblings = [live[at] for at in siblings if at in live and live[at] is not self._sources[-1]]
        self._revisers = [backend.revision for backend in active_backends() if backend.revision]
        self._gauges = [*self._cut_gauges(), *self._way_gauges()]  # the most telling first
        self._thread = 0  # that looked last

    def look(self, frame: FrameType, line: int) -> None:
        thread = get_ident()
        is_sure, self._thread = self._thread in (0, thread), thread
        for gauge in self._gauges:
            value = gauge.read()
            if self._thread != thread:  # the reading may be older than another thread's
                return
            if value != gauge.value:
                gauge.note(value, frame, line, is_sure)

    def culprits(self) -> list[Culprit]:
        for gauge in self._gauges:
            if stacks := gauge.sightings[::-1] or gauge.undone:
                stacks = [stack for stack in stacks if stack in gauge.sure] or stacks
                if (self._path[-1].via, self._path[-1].name) == ("native", "grad"):  # others only change it in place
                    stacks = [stack for stack in stacks if stack[0].function.endswith("backward")] or stacks
                stacks = list(dict.fromkeys(stacks))[:4]
                found = [culprit for stack in stacks for culprit in blame(stack, of_callback=self._keeps_callback)]
                # Where a library fills the user's container, the line to change is the one that hands it over.
                return sorted(found, key=lambda culprit: self._is_users and bool(library_of(culprit.file)))
        return []

    def close(self) -> None:
        self._gauges = []

    def _cut_gauges(self) -> list[_Gauge]:
        cut, last = self._path[-1], len(self._path) - 1
        if cut.holder.label.type == "atexit":
            return [_Gauge(atexit._ncallbacks, counts=True)]
        if cut.holder.label.name == "signal handlers" and cut.name.isdecimal():
            return [_Gauge(lambda: id(_signal.getsignal(int(cut.name))))]
        if cut.via == "context":
            return [_Gauge(_context_reader(cut.name))]
        if (source := self._sources[last]) is None:
            return []
        if cut.via == "native":
            return [_Gauge(lambda: self._revision(source))]
        gauges = []
        if (cut.via in NAMED or (cut.via == "value" and cut.name)) and not is_hidden(cut.name):
            gauges.append(_Gauge(lambda: self._identity(last)))
            if self._grows and cut.target.label.role == "array":
                gauges.append(_Gauge(lambda: self._revision(self._value(last))))
            if self._grows_inside:
                gauges.append(_Gauge(lambda: value.length() if (value := self._value(last)) else 0, counts=True))
        elif not self._grows or source.length() <= probes.SMALL // 8:
            gauges.append(_Gauge(source.contents))
            if self._target is not None:
                gauges.append(_Gauge(lambda: self._revision(self._target)))
        if cut.via not in ("local", "closure") and (self._grows or cut.via not in NAMED):
            size = _Gauge(lambda: probes.total_length([source, *self._siblings]), counts=True)
            gauges.insert(len(gauges) if cut.via in NAMED or not self._grows else 0, size)
        return gauges

    def _way_gauges(self) -> list[_Gauge]:
        steps = range(len(self._path) - 2, -1, -1)
        known = [at for at in steps if self._path[at].via in NAMED and self._sources[at] is not None]
        return [_Gauge(lambda at=at: self._identity(at)) for at in known]  # type: ignore[misc]

    def _revision(self, owner: Pointer | None) -> object:
        revisions = (owner.read(revise) for revise in self._revisers) if owner else ()
        return next((revision for revision in revisions if revision is not None), None)

    def _value(self, at: int) -> Pointer | None:
        source = self._sources[at]
        return source.named(self._path[at].name) if source else None

    def _identity(self, at: int) -> int | None:
        """None for a value that cannot be what is held, as after `self.batch = None`."""
        value = self._value(at)
        return value.address if value and value.is_a(self._path[at].target.label.type) else None


def addresses_of(path: Sequence[Reference]) -> list[int]:
    return [node.address for reference in path[:64] for node in (reference.holder, reference.source, reference.target)]


def _find(reference: Reference, live: dict[int, Pointer], before: list[Pointer | None]) -> Pointer | None:
    """The object that the reference is in, if it is still there."""
    source = reference.source
    if source.label.role == "running":
        return probes.running_frame(source.label.file, source.label.name)
    found = live.get(source.address)
    if found is None:  # a dict of arrays is not tracked
        near = (part for holder in (live.get(reference.holder.address), *before) if holder for part in holder.parts())
        found = next((part for part in near if part.address == source.address and part.kind is dict), None)
    return found if found and found.is_a(source.label.type) else None


def _context_reader(name: str) -> Callable[[], object]:
    thread, last = get_ident(), [0]

    def read() -> object:
        if get_ident() == thread:
            values = contextvars.copy_context().items()
            like = (value for variable, value in values if variable.name[:4] == name[:4] or is_hidden(name))
            last[0] = sum(map(id, like))
        return last[0]

    return read
