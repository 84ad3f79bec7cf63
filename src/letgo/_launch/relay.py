"""Tells which of the signals that letgo receives the command has received too.

A terminal, `kill -- -PGID`, `pkill` and Slurm signal every process, and a second SIGINT may abort the checkpoint that
the first began. The kernel does not say whom else a signal went to, so an idle process stands beside the command.
Nobody has a reason to signal this witness alone: what it gets, the command has got too.
"""

import contextlib
import os
import select
import signal
import subprocess
import sys
import time
from collections.abc import Sequence
from dataclasses import dataclass

SIGNALS = frozenset(map(int, signal.valid_signals())) - {signal.SIGKILL, signal.SIGSTOP}
STOPS = frozenset({signal.SIGTSTP, signal.SIGTTIN, signal.SIGTTOU})

_SPREAD_SECONDS = 0.1  # for a sender to get from one process to the next
_POLL_SECONDS, _IDLE_SECONDS = 0.02, 0.5  # between looks at letgo's signals, and at the witness's
_FIRST_QUEUED = getattr(signal, "SIGRTMIN", signal.NSIG)  # the others merge while they are pending
_SI_QUEUE = -1
_KNOWS_SENDERS = hasattr(signal, "sigtimedwait")  # macOS does not

# It inherits a mask that blocks everything, and answers each byte with the signals that are pending.
_WITNESS = """
import _signal as s, os
while os.read(0, 1):
    while pending := s.sigpending():
        n = pending.pop()
        got = s.sigtimedwait([n], 0) if hasattr(s, "sigtimedwait") else (s.sigwait([n]), 0, 0, 0)
        got and os.write(1, b"%d %d " % (n, got[3]))
    os.write(1, b"\\n")
"""


@dataclass
class Delivery:
    number: int
    sender: int  # a process id; 0 for the kernel, and where it is unknown
    time: float
    value: int | None = None  # from sigqueue()
    shared: bool = False  # the witness got it too


class Relay:
    """All of SIGNALS must be blocked while it is open."""

    def __init__(self, command: Sequence[str]) -> None:
        # With the command's words as its arguments, `pkill -f train.py` finds the witness too.
        words = [sys.executable, "-I", "-S", "-c", _WITNESS, *command]
        self._witness = subprocess.Popen(words, stdin=subprocess.PIPE, stdout=subprocess.PIPE, bufsize=0)
        self._waiting: list[Delivery] = []
        self._sightings: list[Delivery] = []
        self._ask_witness()  # the command does not exist yet, so it has missed these

    @property
    def is_idle(self) -> bool:
        return not self._waiting and not signal.sigpending()

    def receive(self) -> list[Delivery]:
        """Waits for a signal or a short while. Returns those that are settled, in the order in which they came."""
        due = self._waiting[0].time + _SPREAD_SECONDS - time.monotonic() if self._waiting else _IDLE_SECONDS
        self._take(due)
        asked = time.monotonic()
        self._sightings += self._ask_witness()
        self._take(0)
        self._match()
        self._sightings = [seen for seen in self._sightings if seen.time > asked - _SPREAD_SECONDS]
        settled = []
        while self._waiting and (self._waiting[0].shared or self._waiting[0].time <= asked - _SPREAD_SECONDS):
            delivery = self._waiting.pop(0)
            # The witness's pending stop is discarded by a later SIGCONT, and the other way round.
            delivery.shared |= any(later.shared and _undoes(later, delivery) for later in self._waiting)
            settled.append(delivery)
        return settled

    def close(self) -> None:
        self._witness.kill()
        self._witness.communicate()

    def _take(self, seconds: float) -> None:
        """sigtimedwait() is not left to wait: it returns garbage if a stop interrupts it and outlasts its timeout."""
        deadline = time.monotonic() + seconds
        while not signal.sigpending() and time.monotonic() < deadline:
            time.sleep(_POLL_SECONDS)
        if not _KNOWS_SENDERS:
            numbers = [signal.sigwait({number}) for number in signal.sigpending()]
            self._waiting += [Delivery(number, 0, time.monotonic()) for number in numbers if number != signal.SIGCHLD]
            return
        while got := signal.sigtimedwait(SIGNALS, 0):
            is_news_of_child = got.si_signo == signal.SIGCHLD and got.si_code > 0
            if not is_news_of_child and got.si_pid != os.getpid():
                value = got.si_status if got.si_code == _SI_QUEUE else None  # they share their place in siginfo_t
                self._waiting.append(Delivery(got.si_signo, got.si_pid, time.monotonic(), value))

    def _ask_witness(self) -> list[Delivery]:
        assert self._witness.stdin and self._witness.stdout
        with contextlib.suppress(OSError):  # someone has killed it
            self._witness.stdin.write(b"?")
            while not select.select([self._witness.stdout], [], [], _IDLE_SECONDS)[0]:
                self._witness.send_signal(signal.SIGCONT)  # the group was stopped, and only letgo was continued
            words = list(map(int, self._witness.stdout.readline().split()))
            return [Delivery(*pair, time.monotonic()) for pair in zip(words[::2], words[1::2], strict=False)]
        return []

    def _match(self) -> None:
        for seen in list(self._sightings):
            same = [d for d in self._waiting if not d.shared and (d.number, d.sender) == (seen.number, seen.sender)]
            for delivery in same[:1] if seen.number >= _FIRST_QUEUED else same:
                delivery.shared = True
            if same:
                self._sightings.remove(seen)


def _undoes(later: Delivery, earlier: Delivery) -> bool:
    numbers = {later.number, earlier.number}
    return signal.SIGCONT in numbers and bool(numbers & STOPS)
