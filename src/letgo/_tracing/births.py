"""Watches for the line that makes what is itself the mistake: a class, a thread, a module or a copy of its globals."""

import re
import sys
from collections.abc import Callable
from types import FrameType
from typing import Any

from letgo._capture import _heap
from letgo._capture.labels import loaded, type_name
from letgo._model.graph import Label
from letgo._model.names import stands_for
from letgo._model.report import Culprit
from letgo._tracing.bytecode import narrowed
from letgo._tracing.probes import Pointer, pointers_at
from letgo._tracing.sightings import Stack, Watch, blame, stack_of

_NAMESPACES = re.compile(r"_*(f_)?(globals|locals|dict|vars)_*")


class BirthWatch(Watch):
    def __init__(self, kind: type[Any], fits: Callable[[Pointer], bool]) -> None:
        self._kind, self._fits = kind, fits
        self._births: dict[int, Stack] = {}
        # The collector lists objects in order of birth, so what follows the mark is new. Each watch has its own.
        self._mark_type = type("Mark", (), {})
        self._mark = self._mark_type()

    def look(self, frame: FrameType, line: int) -> None:
        for address, kind in _heap.newborn_pointers(self._mark_type, self._kind):
            self._births.pop(address, None)  # the address is being used again
            if self._fits(Pointer(address, kind)):
                at = narrowed(frame.f_code, line, _NAMESPACES) if self._kind is dict else line
                self._births[address] = stack_of(frame, at)
        self._mark = self._mark_type()

    def culprits(self) -> list[Culprit]:
        alive = pointers_at(list(self._births))
        kept = [stack for at, stack in self._births.items() if at in alive]
        return [culprit for stack in kept[:2] for culprit in blame(stack)]


class ThreadWatch(Watch):
    def __init__(self) -> None:
        self._started: Stack = ()

    def look(self, frame: FrameType, line: int) -> None:
        if frame.f_code.co_qualname == "Thread.start" and frame.f_globals is loaded("threading"):
            self._started = stack_of(frame, line)

    def culprits(self) -> list[Culprit]:
        return blame(self._started) if self._started else []


class ModuleWatch(Watch):
    def __init__(self) -> None:
        self._count = len(sys.modules)
        self._added: list[Stack] = []

    def look(self, frame: FrameType, line: int) -> None:
        before, self._count = self._count, len(sys.modules)
        if self._count > before:
            self._added.append(stack_of(frame, line))
        elif self._count < before:
            del self._added[self._count - before :]

    def culprits(self) -> list[Culprit]:
        return blame(self._added[-1]) if self._added else []


def class_birth(label: Label) -> BirthWatch:
    name = label.name.rpartition(".")[2].rstrip("0123456789")

    def fits(born: Pointer) -> bool:
        kind = born.read()  # a class is in a loop, so a reference to it delays nothing
        return kind is not None and (type_name(kind).rstrip("0123456789") == name or stands_for(name, type_name(kind)))

    return BirthWatch(type, fits)


def copy_birth(module: str) -> BirthWatch:
    def is_copy(table: Pointer) -> bool:
        return table.text("__name__") == module and table.address != id(loaded(module))

    return BirthWatch(dict, is_copy)
