"""One device at the moment of a failed request."""

from dataclasses import dataclass

from letgo._model.units import MIB

_SEGMENT = 20 * MIB  # the most that PyTorch adds to a request when it asks the driver


@dataclass(frozen=True)
class Shortage:
    requested: int
    allocated: int
    reserved: int
    device_free: int | None = None
    leaked: int = 0  # of allocated: grows with each step
    garbage: int = 0  # of allocated: waits for the collector
    foreign: int = 0  # in use on the device, and not by this allocator
    cap: int | None = None  # a per-process limit on reserved, where it is known
    past_use: int = 0  # of allocated: never read again
    needless: int = 0  # of allocated: saved for a backward pass that never comes
    examined: bool = True  # it is known who held the allocated bytes

    @property
    def capped(self) -> bool:
        """The device had room, so something else said no."""
        return self.device_free is not None and self.device_free >= self.requested + _SEGMENT

    @property
    def idle(self) -> int:
        return max(self.reserved - self.allocated, 0)

    @property
    def missing(self) -> int:
        """How many more bytes would have let the request through."""
        room = 0 if self.capped else self.device_free or 0
        if self.cap is not None:
            room = min(max(self.cap - self.reserved, 0), self.cap if self.device_free is None else self.device_free)
        return max(self.requested - room, 1)
