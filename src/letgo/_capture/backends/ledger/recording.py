"""Starts the ledger in this process, and reads it. Neither initialises CUDA."""

import atexit
import ctypes
import functools
import json
import os

from letgo._capture.backends.ledger.library import MAX_DEVICES, cupti_candidates, library
from letgo._capture.backends.ledger.profilers import ProfilerWatch
from letgo._capture.backends.ledger.symbols import with_symbols
from letgo._formats.ledger import ledger_from_data
from letgo._model.ledger import Ledger, device_name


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
        ProfilerWatch(lambda profiler: native.letgo_ledger_step_aside(profiler.encode())).install()


def current_ledger() -> Ledger | None:
    """The books and the driver's totals, or None if this process does not use CUDA."""
    native = library()
    text = native.letgo_ledger_snapshot() if native else None
    if native is None or not text:
        return None
    try:
        ledger = ledger_from_data(json.loads(ctypes.string_at(text)))
    finally:
        native.letgo_ledger_discard(text)
    return with_symbols(ledger) if ledger.readings or ledger.sites else None


def native_totals() -> dict[str, int]:
    """Bytes on each GPU that torch's allocator did not ask for. It takes microseconds, and calls no driver."""
    native = library()
    if native is None or not native.letgo_ledger_is_recording():
        return {}
    totals = (ctypes.c_uint64 * (MAX_DEVICES + 1))()
    native.letgo_ledger_totals(totals)
    return {device_name(device): size for device, size in enumerate(totals[:MAX_DEVICES]) if size}
