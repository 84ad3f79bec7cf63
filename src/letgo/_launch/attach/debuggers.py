"""Drives gdb or lldb. Their commands hold only numbers, and they read no symbols, which would prolong the pause."""

import os
import re
import shutil
import subprocess
import tempfile
import time
from abc import ABC, abstractmethod
from collections.abc import Iterable, Sequence
from contextlib import suppress

_POLL_SECONDS = 0.001
_PARTING_SECONDS = 5.0


class DebuggerError(Exception):
    """The debugger's own words."""


class Debugger(ABC):
    """It is never killed, since a target would die of its breakpoints. It detaches when its input ends."""

    name: str

    def __init__(self, command: Sequence[str], deadline: float) -> None:
        self.deadline = deadline  # for each answer, by time.monotonic(); after it, TimeoutError is raised
        self._output = tempfile.TemporaryFile()  # noqa: SIM115  # with a pipe, our death would kill it
        self._text, self._size, self._seen = "", 0, 0
        # Both embed a Python of their own.
        env = {k: v for k, v in os.environ.items() if not k.startswith(("PYTHON", "LETGO_", "DEBUGINFOD_"))}
        self._process = subprocess.Popen(
            command,
            stdin=subprocess.PIPE,
            stdout=self._output,
            stderr=subprocess.STDOUT,
            env=env,
            bufsize=0,
            start_new_session=True,  # out of the reach of Ctrl-C
        )

    @abstractmethod
    def attach(self, pid: int) -> None:
        """Stop all threads. Signals go on to reach them whenever they run."""

    @abstractmethod
    def detach(self) -> None: ...

    @abstractmethod
    def evaluate(self, thread: int, expression: str) -> int:
        """While it calls a function, the other threads run too."""

    @abstractmethod
    def run_to(self, addresses: Iterable[int], seconds: float) -> int:
        """The thread that reached one of these, with all stopped again. If none did: 0, and they still run."""

    def prepare_calls(self, thread: int) -> None:  # noqa: B027
        """Raises DebuggerError if it could not put the thread's registers back after a call."""

    def call(self, thread: int, function: int, *arguments: int) -> int:
        kinds, values = ", ".join(["long"] * len(arguments)) or "void", ", ".join(f"{each}L" for each in arguments)
        return self.evaluate(thread, f"((long (*)({kinds})) {function:#x})({values})")

    def signals(self) -> set[str]:
        """The names of those that it has passed on."""
        return set(re.findall(r"received signal:? (SIG\w+)", self._text))

    def close(self) -> None:
        assert self._process.stdin
        self._process.stdin.close()
        with suppress(subprocess.TimeoutExpired):  # it is in a call, and leaves once that returns
            self._process.wait(_PARTING_SECONDS)
        self._output.close()

    def _send(self, *commands: str) -> None:
        assert self._process.stdin
        with suppress(BrokenPipeError):  # waiting for the answer tells why
            self._process.stdin.write("".join(f"{command}\n" for command in commands).encode())

    def _expect(self, pattern: str, deadline: float | None = None) -> str:
        """The output that is new, up to the end of the first match."""
        wanted = re.compile(pattern, re.MULTILINE)
        while True:
            has_ended = self._process.poll() is not None
            data = os.pread(self._output.fileno(), 1 << 24, self._size)
            self._text, self._size = self._text + data.decode(errors="replace"), self._size + len(data)
            if match := wanted.search(self._text, self._seen):
                start, self._seen = self._seen, match.end()
                return self._text[start : self._seen]
            if has_ended:
                raise DebuggerError(" ".join(self._text[self._seen :].split())[-300:] or "it ended without a word")
            if time.monotonic() > (deadline or self.deadline):
                raise TimeoutError
            time.sleep(_POLL_SECONDS)


class Gdb(Debugger):
    name = "gdb"

    def __init__(self, path: str, deadline: float) -> None:
        super().__init__([path, "-nx", "-q", "--readnever", "--interpreter=mi"], deadline)
        settings = "auto-load off", "auto-solib-add off", "sysroot /dev/null", "mi-async on", "language c"
        self._setup = [*(f"-gdb-set {setting}" for setting in settings), "handle all SIGINT nostop print pass"]
        self._numbers: dict[int, str] = {}  # gdb's own, by thread

    def attach(self, pid: int) -> None:
        while self._setup:
            self._ask(self._setup.pop(0))
        if "*stopped" not in self._ask(f"-target-attach {pid}"):
            self._expect(r"^\*stopped.*\n")
        self._list_threads()

    def detach(self) -> None:
        self._ask("-target-detach")
        self._ask("-break-delete")

    def evaluate(self, thread: int, expression: str) -> int:
        if thread not in self._numbers:
            raise DebuggerError(f"it does not know thread {thread}")
        answer = self._ask(f'-data-evaluate-expression --thread {self._numbers[thread]} "(long) ({expression})"')
        return int(re.findall(r'\^done,.*\bvalue="(-?\d+)"', answer)[-1])

    def run_to(self, addresses: Iterable[int], seconds: float) -> int:
        for address in addresses:
            self._ask(f"-break-insert *{address:#x}")
        self._ask("-exec-continue")
        try:
            stop = self._expect(r'^\*stopped,reason="(breakpoint-hit|exited).*\n', time.monotonic() + seconds)
        except TimeoutError:
            return 0
        self._ask("-break-delete")
        self._list_threads()
        numbers = re.findall(r'^\*stopped.*thread-id="(\d+)"', stop, re.MULTILINE)[-1:]
        return next((thread for thread, number in self._numbers.items() if [number] == numbers), 0)

    def prepare_calls(self, thread: int) -> None:
        """Before version 14 it cannot write the vector registers of a CPU with AMX, and finds that out too late."""
        if os.uname().machine == "x86_64":
            self.evaluate(thread, "$xmm15.v2_int64[0] ^= 1, $xmm15.v2_int64[0] ^= 1")

    def _list_threads(self) -> None:
        found = re.findall(r'\{id="(\d+)",target-id="[^"]*?(?:LWP|process) (\d+)', self._ask("-thread-info"))
        self._numbers = {int(thread): number for number, thread in found}

    def _ask(self, command: str) -> str:
        self._send(command)
        answer = self._expect(r"^\^\w+.*\n")
        if error := re.search(r'^\^error,msg="((?:[^"\\]|\\.)*)"', answer, re.MULTILINE):
            raise DebuggerError(error[1].replace("\\n", " "))
        return answer


class Lldb(Debugger):
    name = "lldb"
    _SETTINGS = (
        "target.preload-symbols false",
        "symbols.enable-external-lookup false",
        "stop-disassembly-display never",
        "stop-line-count-before 0",
        "stop-line-count-after 0",
        r'thread-format "thread ${thread.index} is ${thread.id%tid}{, ${thread.stop-reason}}\n"',
        r'frame-format "\n"',
        "auto-confirm true",
    )

    def __init__(self, path: str, deadline: float) -> None:
        super().__init__([path, "--no-lldbinit", "--no-use-colors"], deadline)
        self._setup = [f"settings set {setting}" for setting in self._SETTINGS]
        self._numbers: dict[int, str] = {}  # lldb's own, by thread

    def attach(self, pid: int) -> None:
        while self._setup:
            self._ask(self._setup.pop(0))
        self._ask(f"process attach --pid {pid}")
        self._await_stop(self.deadline)
        kept = set(re.findall(r"^(SIG\w+(?:[+-]\d+)?) ", self._ask("process handle"), re.MULTILINE))
        self._ask(f"process handle -p true -s false -n true {' '.join(sorted(kept - {'SIGTRAP', 'SIGSTOP'}))}")
        self._list_threads()

    def detach(self) -> None:
        self._ask("process detach")
        self._ask("target delete --all")

    def evaluate(self, thread: int, expression: str) -> int:
        if thread not in self._numbers:
            raise DebuggerError(f"it does not know thread {thread}")
        self._ask(f"thread select {self._numbers[thread]}")
        answer = self._ask(f"expression --language c --ignore-breakpoints true -- (long) ({expression})")
        return int(re.findall(r"\(long\) (?:\$\d+ = )?(-?\d+)", answer)[-1])

    def run_to(self, addresses: Iterable[int], seconds: float) -> int:
        for address in addresses:
            self._ask(f"breakpoint set --address {address:#x}")
        self._ask("process continue")
        try:
            self._await_stop(time.monotonic() + seconds)
        except TimeoutError:
            return 0
        hits = re.findall(r"thread \d+ is (\d+), breakpoint", self._list_threads())
        self._ask("breakpoint delete --force")
        return int(hits[0]) if hits else 0

    def _await_stop(self, deadline: float) -> None:
        while not re.search(r"^Process \d+ (stopped$|exited)", self._ask("process status"), re.MULTILINE):
            if time.monotonic() > deadline:
                raise TimeoutError
            time.sleep(10 * _POLL_SECONDS)

    def _list_threads(self) -> str:
        listing = self._ask("thread list")
        self._numbers = {int(thread): number for number, thread in re.findall(r"thread (\d+) is (\d+)", listing)}
        return listing

    def _ask(self, command: str) -> str:
        self._send(command, "settings show auto-confirm")  # its answer marks the end of the other
        answer = self._expect(r"auto-confirm \(boolean\) = \w+\n")
        if error := re.search(r"^error: (.*)", answer, re.MULTILINE):
            raise DebuggerError(error[1])
        return answer


DEBUGGERS: dict[str, type[Gdb | Lldb]] = {"gdb": Gdb, "lldb": Lldb}


def find_debugger(chosen: str | None) -> tuple[type[Gdb | Lldb], str] | None:
    """The kind and the path of the chosen one, or else of the first that is installed."""
    paths = ((kind, shutil.which(name)) for name, kind in DEBUGGERS.items() if chosen in (None, name))
    return next(((kind, path) for kind, path in paths if path), None)
