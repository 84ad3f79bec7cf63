"""Takes a Capture of this process."""

from contextlib import AbstractContextManager
from dataclasses import replace

from letgo._capture import _heap
from letgo._capture.backends.ledger.recording import current_ledger, start_ledger
from letgo._capture.backends.registry import active_backends
from letgo._capture.handlers import is_the_programs, suppress_own
from letgo._capture.headroom import require_headroom
from letgo._capture.heap import Walk, walk
from letgo._capture.identity import this_process
from letgo._capture.redaction import redact
from letgo._capture.resident import system_totals, with_arrays
from letgo._capture.sharing import merge_shared_buffers
from letgo._model import _clock
from letgo._model.capture import AllocatorTotals, Capture


def collector_off() -> AbstractContextManager[None]:
    """No automatic collection starts in the block, on any thread. `gc.isenabled()` and the thresholds do not change."""
    return _heap.CollectorHold()


def take_capture(
    reason: str = "manual",
    step: int | None = None,
    since: object = None,
    targets: list[object] | None = None,
    is_dying: bool = False,
) -> Capture:
    """`since` is a census from take_baseline. The list of `targets` does not count as a holder of them.

    A process that `is_dying` needs no room left to go on in.
    """
    return _take(reason, step, since, targets or [], False, is_dying)[0]


def take_baseline(step: int | None = 0) -> tuple[Capture, object]:
    """A capture, and a census of every object, against which later captures tell old from new."""
    start_ledger()
    capture, heap = _take("baseline", step, None, [], True)
    return capture, heap.census


def take_before_collection(reason: str, step: int, since: object) -> tuple[Capture, bool]:
    """A capture, and whether any object at all was garbage, with or without a buffer."""
    capture, heap = _take(reason, step, since, [], False)
    return capture, heap.has_garbage


def read_counters() -> tuple[AllocatorTotals, ...]:
    """Every allocator's totals. Cheap, and starts no device."""
    counters: list[AllocatorTotals] = []
    for backend in active_backends():
        with suppress_own(Exception):  # a device in a failed state has no totals to give
            counters += backend.counters()
    return tuple(counters)


def _take(
    reason: str, step: int | None, since: object, targets: list[object], census: bool, is_dying: bool = False
) -> tuple[Capture, Walk]:
    require_headroom()
    with collector_off():
        backends = active_backends()
        counters, host = read_counters(), system_totals()
        heap = walk(backends, targets, since, census, is_dying)
        draft = heap.draft
        try:
            for backend in backends:
                try:
                    backend.read(draft)
                    draft.require_headroom()
                except MemoryError:
                    raise
                except Exception as error:
                    if is_the_programs(error):
                        raise
                    message = (
                        f"Reading {backend.module} failed with {type(error).__name__}; its buffers may be missing."
                    )
                    draft.limit(f"{backend.module}_unreadable", message, inconclusive=True)
        finally:
            draft.release()
        merge_shared_buffers(draft)
        graph, origins = redact(draft.finish(), afresh=census), []
        for backend in () if census else backends:  # nothing in a baseline is blamed
            try:
                origins += backend.origins(graph)
            except Exception as error:
                if is_the_programs(error):
                    raise
                message = f"Reading the recorded stacks of {backend.module} failed with {type(error).__name__}."
                draft.limit(f"{backend.module}_stacks_unreadable", message)
        ledger, graph_pools = None, {}
        try:
            ledger = current_ledger(graph)
            graph_pools = {device: idle for backend in backends for device, idle in backend.graph_pools().items()}
        except Exception as error:
            if is_the_programs(error):
                raise
            draft.limit("account_unreadable", f"Reading the GPU's account failed with {type(error).__name__}.")
        if host:
            host = replace(
                with_arrays(host, graph), objects=heap.object_bytes, objects_in_malloc=heap.object_malloc_bytes
            )
            for backend in backends:
                with suppress_own(Exception):  # as for the counters
                    host = backend.with_host_figures(host)
        capture = Capture(
            graph=graph,
            ledger=ledger,
            graph_pools=graph_pools,
            origins=tuple(origins),
            process=this_process(),
            counters=counters,
            host=host,
            time=_clock.time(),
            step=step,
            reason=reason,
            garbage_bytes=heap.garbage_bytes,
            samples=heap.samples,
            limits=tuple(draft.limits.values()),
        )
        return capture, heap
