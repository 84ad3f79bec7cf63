"""Starts and stops the native recorder, and turns its books into a Recording."""

import linecache
import sys
import threading
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, suppress
from functools import cache
from types import CodeType
from typing import Any

from letgo._capture.backends.torch_private import keep_from_compiler
from letgo._capture.identity import this_process
from letgo._capture.labels import module_file
from letgo._model.lifetimes import OPERATOR, ROOT, Gap, Recording, Refusal, Site
from letgo._model.report import Limit
from letgo._model.stacks import is_plumbing
from letgo._tracing.lifetimes import _lifetimes, hooks
from letgo._tracing.lifetimes.muting import muted
from letgo._tracing.lifetimes.sightings import Sightings, buffers_of

_BLANK: CodeType = (lambda: None).__code__


def is_recording() -> bool:
    return _lifetimes.is_on()


class Recorder:
    """One at a time. It keeps none of the program's objects, other than the torch module."""

    def __init__(
        self, torch: Any, shielded: Callable[[], AbstractContextManager[None]], on_high: Callable[[], None]
    ) -> None:
        self._torch, self._shielded, self._on_high = torch, shielded, on_high
        self._sightings = Sightings()
        self._capturing = threading.RLock()

    def start(self, adopts: bool) -> None:
        """`adopts` enters the tensors that the program has already."""
        try:
            hooks.attach(self._torch)
            keep_from_compiler(self._on_alarm.__code__)
            _lifetimes.start(self._on_alarm)
            if adopts:
                with muted():
                    self._sightings.take_first(lambda graph: hooks.adopt_buffers(self._torch, graph))
        except BaseException:
            _lifetimes.stop()
            raise

    def step(self) -> int:
        return _lifetimes.step()

    def highs(self) -> dict[str, int]:
        return {hooks.device_name(device): high for device, _, high, _, _ in _lifetimes.levels()}

    def abandon(self) -> None:
        _lifetimes.stop()
        _lifetimes.take()

    def stop(self, unwound: bool) -> Recording:
        """`unwound` says that an exception has ended the program's frames."""
        limits: list[Limit] = []
        capacities: dict[str, int] = {}
        try:
            with self._capturing, muted():
                self._sightings.take_last(unwound)
                with suppress(RuntimeError):  # a device in a failed state answers nothing
                    levels = {hooks.device_name(device): level for device, level, *_ in _lifetimes.levels()}
                    limits += hooks.unseen_bytes(self._torch, levels)
                    capacities = hooks.capacities(self._torch)
        finally:
            _lifetimes.stop()
        devices = _lifetimes.levels()
        names = [hooks.device_name(device) for device, *_ in devices]
        rows, gaps, site_rows, codes, windows, refused, clock, steps, incomplete = _lifetimes.take()
        if incomplete:
            limits.append(Limit("record_incomplete", "The recorder ran out of memory, and missed buffers.", True))
        sites = tuple(_sites(site_rows, codes))
        return Recording(
            buffers=buffers_of(rows, names),
            gaps=tuple(map(Gap._make, gaps)),
            sites=sites,
            windows=tuple(windows),
            floors={name: floor for name, (*_, floor) in zip(names, devices, strict=True)},
            capacities=capacities,
            sightings=self._sightings.all(),
            sources=_sources({site.file for site in sites}),
            script=module_file("__main__") or ("<string>" if _command() else ""),
            steps=steps,
            refusal=Refusal._make((*refused[:5], names[refused[5]], 0)) if refused[4] else None,
            clock=clock,
            process=this_process(),
            limits=(*limits, *self._sightings.limits.values()),
        )

    def _on_alarm(self, reasons: int) -> None:
        if not self._capturing.acquire(blocking=False):
            return
        try:
            with self._shielded():
                self._sightings.on_alarm(reasons, sys._getframe().f_back)
                self._on_high()
        finally:
            self._capturing.release()


def _sites(rows: list[tuple[Any, ...]], codes: list[tuple[Any, ...]]) -> Iterator[Site]:
    @cache
    def positions(code: int) -> list[tuple[int | None, ...]]:
        _, _, table, first_line = codes[code]
        return list(_BLANK.replace(co_linetable=table, co_firstlineno=first_line).co_positions())

    yield Site(ROOT, "", "", flags=rows[ROOT][3])
    for parent, code, instruction, flags, module in rows[1:]:
        file, function, _, first_line = codes[code]
        if flags & OPERATOR:
            yield Site(parent, "", function, flags=flags)
            continue
        found = positions(code)[instruction : instruction + 1] or [(0, 0, 0, 0)]
        line, end_line, column, end_column = (number or 0 for number in found[0])
        yield Site(parent, file, function, line or first_line, (column, end_line, end_column), flags, module)


def _command() -> str:
    """The program of `python -c`."""
    return sys.orig_argv[-len(sys.argv)] if sys.argv[:1] == ["-c"] and len(sys.orig_argv) > len(sys.argv) else ""


def _sources(files: set[str]) -> dict[str, str]:
    sources = {file: "".join(linecache.getlines(file)) for file in files if file and not is_plumbing(file)}
    return sources | ({"<string>": _command()} if _command() else {})
