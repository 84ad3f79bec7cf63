"""Watches for the lines that make a loop's references. Each call makes new objects, so they are known by type."""

import gc
from itertools import chain
from types import CodeType, FrameType

from letgo._capture import _heap
from letgo._model.places import library_of
from letgo._model.report import Culprit
from letgo._model.suspect import Reference
from letgo._tracing.bytecode import lines_that_store
from letgo._tracing.probes import Pointer
from letgo._tracing.sightings import Place, Stack, Watch, blame, stack_of

_WINDOW = 256  # newest objects, among which a loop is looked for
_FIRST_WINDOW = 1 << 18
_LOOKS_AFTER = 2000  # lines after the first loop, in which others like it are looked for


class StoreWatch(Watch):
    """A line that assigns the reference's name, after which such an object holds such a target."""

    def __init__(self, reference: Reference) -> None:
        self._reference = reference
        self._lines: dict[int, tuple[CodeType, frozenset[int]]] = {}
        self._seen: dict[tuple[int, int], Stack] = {}
        self._authors: list[Stack] = []  # constructors that made the callback themselves, and were not given it

    def look(self, frame: FrameType, line: int) -> None:
        code = frame.f_code
        known = self._lines.get(id(code))
        if known is None:
            known = self._lines[id(code)] = code, self._candidates(code)
        if line in known[1] and (id(code), line) not in self._seen and (stored := self._stored(frame)):
            stack = self._seen[id(code), line] = stack_of(frame, line)
            made = self._reference.target.label.role == "function" and stored.isdisjoint(
                local.address for local in Pointer(id(frame), FrameType).parts()
            )
            if made and code.co_name == "__init__" and library_of(code.co_filename) != "python":
                self._authors.append(stack)

    def culprits(self) -> list[Culprit]:
        if self._reference.via == "attribute":
            authors = [stack[0].culprit("observed") for stack in self._authors]
            callers = (blame(stack)[-1 if stack in self._authors else 0 :] for stack in self._seen.values())
            # A keeper's own line comes last: it is the one that the library's maintainer would change.
            stores = [stack[0] for stack in self._seen.values() if library_of(stack[0].file) not in ("", "python")]
            return [*authors, *chain(*callers), *(place.culprit("observed") for place in stores)]
        # The last store to a variable is the one that stays.
        return [stack[0].culprit("observed") for stack in reversed(self._seen.values())]

    def _candidates(self, code: CodeType) -> frozenset[int]:
        label = self._reference.holder.label
        if self._reference.via == "local" and code.co_qualname != label.name:
            return frozenset()
        if self._reference.via != "attribute" and code.co_filename != label.file:
            return frozenset()
        return frozenset(lines_that_store(code, self._reference.via, self._reference.name))

    def _stored(self, frame: FrameType) -> set[int]:
        """The ids of such targets, in such holders near the frame."""
        reference = self._reference
        holders = [Pointer(id(frame), FrameType)]
        if reference.via == "attribute":
            near = holders[0].parts()
            near += [part for local in near if local.kind not in (list, dict, tuple) for part in local.parts()]
            holders = [holder for holder in near if holder.is_a(reference.holder.label.type)]
        values = (holder.named(reference.name) for holder in holders)
        return {value.address for value in values if value and value.is_a(reference.target.label.type)}


class ClosingWatch(Watch):
    """The lines after which a new loop through these types exists."""

    def __init__(self, types: tuple[str, ...]) -> None:
        # Any of its objects may be the newest.
        self._turns = list(dict.fromkeys(types[at:] + types[:at] for at in range(min(len(types), 4))))
        # The newest objects are now letgo's own, and older loops come into view as those are freed.
        self._known, self._collections = self._loops(_FIRST_WINDOW), _collections()
        self._stacks: dict[Place, Stack] = {}
        self._looks = _LOOKS_AFTER

    def look(self, frame: FrameType, line: int) -> None:
        self._looks -= bool(self._stacks)
        if self._looks <= 0:
            return
        if self._collections != _collections():  # older loops have moved up among the newest objects
            self._known, self._collections = self._loops(), _collections()
        elif new := self._loops() - self._known:
            self._known |= new
            stack = stack_of(frame, line)
            self._stacks.setdefault(stack[0], stack)

    def culprits(self) -> list[Culprit]:
        return [culprit for stack in self._stacks.values() for culprit in blame(stack)]

    def _loops(self, window: int = _WINDOW) -> set[int]:
        return {start for types in self._turns for start, _ in _heap.young(types, True, window)}


def _collections() -> int:
    return sum(generation["collections"] for generation in gc.get_stats())
