"""The ledger's totals as a counter, so that budgets and `letgo run` see native memory rise."""

from letgo._capture.backends.base import Backend
from letgo._capture.backends.ledger.recording import driver_readings, native_totals
from letgo._model.capture import Counter
from letgo._model.ledger import NATIVE, device_name


class LedgerBackend(Backend):
    module = "sys"

    def counters(self) -> list[Counter]:
        return [Counter(NATIVE, device, size, size, size) for device, size in native_totals().items()]

    def free_bytes(self, device: str) -> int:
        return sum(one.total - one.used for one in driver_readings() if device_name(one.device) == device)
