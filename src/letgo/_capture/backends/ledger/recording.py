"""Starts the ledger in this process, and reads it. Neither initialises CUDA."""

import atexit
import ctypes
import functools
import json
import os
from array import array
from collections.abc import Sequence
from dataclasses import replace

from letgo._capture.backends.ledger.library import MAX_DEVICES, cupti_candidates, library
from letgo._capture.backends.ledger.profilers import ProfilerWatch
from letgo._capture.backends.ledger.symbols import with_symbols
from letgo._formats.ledger import ledger_from_data
from letgo._model.graph import Graph
from letgo._model.ledger import Ledger, Reading, device_name

_NO_GRAPH = Graph()
_Pairs = ctypes.c_int64 * (2 * (MAX_DEVICES + 1))


@functools.cache
def start_ledger() -> None:
    """Record CUDA allocations for the rest of the process. Where that cannot be done, captures say why."""
    native = library()
    if native is None:
        return
    if os.environ.get("LETGO_LEDGER") == "0":
        native.letgo_ledger_step_aside(b"LETGO_LEDGER=0")
        return
    native.letgo_ledger_start(os.fsencode(cupti_candidates()))
    if native.letgo_ledger_is_recording():
        native.letgo_ledger_read_python(1)
        atexit.register(native.letgo_ledger_read_python, 0)
        native.letgo_ledger_cupti.restype = ctypes.c_char_p
        cupti = os.path.abspath(os.fsdecode(native.letgo_ledger_cupti()))
        ProfilerWatch(lambda profiler: native.letgo_ledger_step_aside(profiler.encode()), cupti).install()


def count_launches(wanted: bool) -> None:
    """Unless they are wanted, the ledger may stop seeing kernel launches. It still sees every allocation."""
    if native := library():
        native.letgo_ledger_count_launches(wanted)


def current_ledger(graph: Graph = _NO_GRAPH) -> Ledger | None:
    """The books and the driver's totals, or None if this process does not use CUDA."""
    ledger = _read(graph)
    return ledger and replace(with_symbols(ledger), builds={})


def after_collection(ledger: Ledger | None, graph: Graph) -> Ledger | None:
    """A capture's ledger, with what has been freed since."""
    now = ledger and _read(graph)
    if ledger is None or now is None or now.state != ledger.state:
        return ledger
    left = {site.number: site.size - site.covered for site in now.sites}
    used = {reading.device: reading.process for reading in now.readings}
    sites = (replace(s, released=max(0, s.size - s.covered - left.get(s.number, 0))) for s in ledger.sites)
    readings = (replace(r, released=max(0, r.process - (used.get(r.device) or r.process))) for r in ledger.readings)
    return replace(ledger, sites=tuple(sites), readings=tuple(readings), collected=True)


def driver_readings() -> tuple[Reading, ...]:
    ledger = _read(_NO_GRAPH)
    return ledger.readings if ledger else ()


def _read(graph: Graph) -> Ledger | None:
    native = library()
    text = native.letgo_ledger_snapshot() if native else None
    if native is None or not text:
        return None
    try:
        data = json.loads(ctypes.string_at(text))
    finally:
        native.letgo_ledger_discard(text)
    if not data["readings"] and not data["sites"]:
        return None
    covered = _covered(native, graph, len(data["sites"]))
    numbers = [number for number, site in enumerate(data["sites"]) if site["size"] or site["torch"]]
    ledger = ledger_from_data(data | {"sites": [data["sites"][number] for number in numbers]})
    sites = (
        replace(site, number=number, covered=min(site.size, covered[number]), piles=(), history=())
        for number, site in zip(numbers, ledger.sites, strict=True)
    )
    return replace(ledger, sites=tuple(sites))


def _covered(native: ctypes.CDLL, graph: Graph, sites: int) -> Sequence[int]:
    """Host and device memory share one space of addresses."""
    buffers = sorted((node.address, node.size) for node in graph.nodes if node.label.role == "buffer")
    spans, covered = array("Q", (edge for at, size in buffers for edge in (at, at + size))), array("Q", [0] * sites)
    native.letgo_ledger_cover(spans.buffer_info()[0], len(buffers), covered.buffer_info()[0], sites)
    return covered


def native_totals() -> dict[str, int]:
    """Bytes on each device that no framework's allocator asked for. It takes microseconds, and calls no driver."""
    native, pairs = library(), _Pairs()
    count = native.letgo_ledger_totals(pairs) if native else 0
    return {device_name(pairs[2 * at]): pairs[2 * at + 1] for at in range(count)}
