"""The ledger's totals as a counter, so that budgets and `letgo run` see native memory rise."""

from collections.abc import Iterator, Sequence

from letgo._capture.backends.base import Backend
from letgo._capture.backends.ledger.library import library
from letgo._capture.backends.ledger.recording import driver_readings, native_totals
from letgo._model.capture import AllocatorTotals
from letgo._model.ledger import NATIVE, device_name


class LedgerBackend(Backend):
    module = "sys"

    def counters(self) -> list[AllocatorTotals]:
        return [AllocatorTotals(NATIVE, device, size, size, size) for device, size in native_totals().items()]

    def free_bytes(self, device: str) -> int:
        return sum(one.total - one.used for one in driver_readings() if device_name(one.device) == device)


def unrecorded_counters(counters: Sequence[AllocatorTotals]) -> Iterator[AllocatorTotals]:
    """Without CUPTI, what the driver counts beyond these allocators. Asking it is too slow for a job's every step."""
    native = library()
    for reading in driver_readings() if native and native.letgo_ledger_is_blind() else ():
        device = device_name(reading.device)
        size = max(0, reading.process - sum(counter.reserved for counter in counters if counter.device == device))
        yield AllocatorTotals(NATIVE, device, size, size, size)
