"""Watches for the line at which native code takes a reference to a NumPy array and never drops it.

The collector does not list arrays, so one that no object holds is in no capture. It can only be met in a variable.
"""

from collections import Counter, defaultdict
from functools import partial
from operator import attrgetter
from types import FrameType

from letgo._capture import _heap
from letgo._model.places import library_of
from letgo._model.report import Culprit
from letgo._tracing.probes import Pointer
from letgo._tracing.sightings import Stack, Watch, blame, stack_of

_MAX_ARRAYS, _MAX_REFERENCES = 64, 1 << 20
_SIZE_RATIO = 5  # an array this much smaller than what each call leaks does not explain it

_Function = tuple[str, str]  # its file and name


class _Array:
    def __init__(self, address: int) -> None:
        self._address, self._identity = address, _heap.peek(address, 3)[1:]  # its type and its data
        self.counts: dict[_Function, int] = {}  # its references, less those in that function's variables
        self.rises: defaultdict[_Function, list[Stack]] = defaultdict(list)  # those that no fall has matched

    def refcount(self) -> int:
        """0 once it is freed. This copies its header, and takes no reference."""
        count, *identity = _heap.peek(self._address, 3) or (0,)
        return count if tuple(identity) == tuple(self._identity) and count < _MAX_REFERENCES else 0

    def note(self, count: int, frame: FrameType, line: int) -> None:
        key = frame.f_code.co_filename, frame.f_code.co_qualname
        change, self.counts[key] = count - self.counts.get(key, count), count
        if change > 0:
            self.rises[key].append(stack_of(frame, line))
        elif change:
            del self.rises[key][change:]

    def culprits(self) -> list[Culprit]:
        lasting = ([*filter(self._shows_in_callers, stacks)] for stacks in self.rises.values())
        rises = max(filter(None, lasting), key=lambda stacks: len(stacks[0]), default=[])
        found = [culprit for stack in reversed(rises) for culprit in blame(stack)]
        # Of several lines in a library, any may have made a reference that its function's return drops.
        return sorted(found, key=lambda culprit: len(rises) > 1 and bool(library_of(culprit.file)))

    def _shows_in_callers(self, stack: Stack) -> bool:
        callers = ((at, (place.file, place.function)) for at, place in enumerate(stack))
        return all(stack[at:] in self.rises.get(caller, ()) for at, caller in callers if caller in self.counts)


class RefcountWatch(Watch):
    """It needs two calls: an array that the second call replaces was not leaked by the first."""

    def __init__(self, expected: int) -> None:
        self._expected, self._calls = expected, 0
        self._arrays: dict[int, _Array] = {}

    @property
    def waiting(self) -> bool:
        return self._calls == 1 and any(array.culprits() for array in self._arrays.values())

    def look(self, frame: FrameType, line: int) -> None:
        self._forget_freed()
        if self._calls:
            return
        here = Pointer(id(frame), FrameType)
        variables = Counter(part.address for part in here.parts() if part.is_a("ndarray"))
        if variables.keys() - self._arrays.keys() and len(self._arrays) < _MAX_ARRAYS:
            self._meet(here, frame.f_code.co_varnames)
        for address in variables.keys() & self._arrays.keys():
            self._arrays[address].note(self._arrays[address].refcount() - variables[address], frame, line)

    def culprits(self) -> list[Culprit]:
        self._forget_freed()
        self._calls += 1
        return [culprit for array in self._arrays.values() for culprit in array.culprits()] if self._calls == 2 else []

    def _meet(self, frame: Pointer, names: tuple[str, ...]) -> None:
        for name in names:
            if (value := frame.named(name)) and value.is_a("ndarray") and value.address not in self._arrays:
                size = frame.read(partial(_heap.named, (), name), attrgetter("nbytes"))
                if self._expected <= size * _SIZE_RATIO and size <= self._expected * 2:
                    self._arrays[value.address] = _Array(value.address)

    def _forget_freed(self) -> None:
        self._arrays = {at: array for at, array in self._arrays.items() if array.refcount()}
