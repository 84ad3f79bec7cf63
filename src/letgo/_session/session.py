"""The one way in which letgo watches a process, whatever the mode."""

import _thread
from collections.abc import Callable, Iterable, Iterator
from contextlib import ExitStack, contextmanager
from typing import Generic, Protocol, TypeVar

from letgo._capture.handlers import is_the_programs
from letgo._capture.process import collector_off
from letgo._model.capture import Capture
from letgo._session.hooks import Trigger


class Records(Protocol):
    def capture(self, reason: str, step: int) -> Capture: ...

    @property
    def captures(self) -> list[Capture]: ...


R = TypeVar("R")
Capturing = TypeVar("Capturing", bound=Records)


class Session(Generic[R]):
    """It may start at any time in a running process, and `stop` removes what `start` installed."""

    def __init__(self, recorder: R, on_fault: Callable[[Exception], None] | None = None) -> None:
        """`on_fault` is given letgo's exceptions in shielded work. Without it, they are raised."""
        self.recorder, self._on_fault = recorder, on_fault
        self.steps = 0  # calls or steps finished
        self.lock = _thread.allocate_lock()  # held while `run` works
        self._installed = ExitStack()

    def start(self, triggers: Iterable[Trigger]) -> None:
        """Install these, in addition to any earlier ones. If one fails, none of these stays."""
        with ExitStack() as added:
            for trigger in triggers:
                added.enter_context(trigger)
            self._installed.push(added.pop_all())

    def capture(self: "Session[Capturing]", reason: str) -> Capture:
        """Where threads share the session, call this inside `run`."""
        with collector_off():
            return self.recorder.capture(reason, self.steps)

    def stop(self) -> R:
        """Remove the triggers, the newest first. Returns the recorder, which has the captures."""
        self._installed.close()
        return self.recorder

    def run(self, work: Callable[[], object], wait_seconds: float = 0.0) -> None:
        """Do shielded work, one piece at a time. It is dropped if other work does not end within the wait."""
        if self.lock.acquire(timeout=wait_seconds):
            try:
                with self.shielded():
                    work()
            finally:
                self.lock.release()

    @contextmanager
    def shielded(self) -> Iterator[None]:
        """In the block, no automatic collection starts, and no fault of letgo's reaches the program."""
        try:
            with collector_off():
                yield
        except Exception as error:
            if self._on_fault is None or is_the_programs(error):
                raise
            self._on_fault(error)
            error.__traceback__ = None  # from Python 3.12 on, it is in a cycle that holds the program's frames
