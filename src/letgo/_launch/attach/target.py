"""The process to attach to, as /proc shows it, and each reason that it cannot be attached to."""

import contextlib
import os
import re
import shlex
import sys
from typing import NamedTuple

from letgo._launch.attach.symbols import Exports
from letgo._model.errors import InputError

_C_LIBRARY = re.compile(r"(libc|libdl|libpthread|ld-musl)[-.].*")


class Mapping(NamedTuple):
    start: int
    end: int
    access: str
    offset: int
    file: str


class Target:
    """Raises InputError if it is no process that this letgo can enter."""

    def __init__(self, pid: int) -> None:
        self.pid, self.root = pid, f"/proc/{pid}/root"
        if sys.platform != "linux":
            raise InputError("attach works only on Linux; start the program with `letgo run` or LETGO_WATCH=1")
        self._check_state()
        self.uid = int(self.status()["Uid"].split()[1])
        try:
            self._memory = os.open(f"/proc/{pid}/mem", os.O_RDWR)  # it takes the same rights as ptrace
            self.mappings = [_mapping(line) for line in self._read_file("maps").splitlines()]
        except PermissionError:
            raise InputError(f"no right to attach to process {pid}: {self._missing_right()}") from None
        except OSError:
            raise InputError(f"process {pid} has ended, or is the kernel's") from None
        self._find_interpreter()

    def close(self) -> None:
        os.close(self._memory)

    def read(self, address: int, size: int) -> bytes:
        return os.pread(self._memory, size, address)

    def write(self, address: int, data: bytes) -> None:
        os.pwrite(self._memory, data, address)

    def status(self, thread: int = 0) -> dict[str, str]:
        """Empty once it has gone."""
        with contextlib.suppress(OSError):
            lines = self._read_file(f"task/{thread}/status" if thread else "status").splitlines()
            return {name: value.strip() for name, _, value in (line.partition(":") for line in lines)}
        return {}

    def is_alive(self) -> bool:
        with contextlib.suppress(OSError):
            return bool(self.read(self._version_at, 1))  # not after an exec either, nor if the pid is used again
        return False

    def threads(self) -> list[int]:
        """The main one first."""
        return sorted(map(int, os.listdir(f"/proc/{self.pid}/task")), key=lambda thread: (thread != self.pid, thread))

    def system_call(self, thread: int) -> list[int]:
        """Of a thread that is not running: the call's number or -1, its arguments, the stack and the address."""
        with contextlib.suppress(OSError, ValueError):
            return [int(word, 0) for word in self._read_file(f"task/{thread}/syscall").split()]
        return []

    def variable(self, name: str) -> str:
        """From the environment with which it started."""
        with contextlib.suppress(OSError):
            pairs = (entry.partition("=") for entry in self._read_file("environ").split("\0"))
            return next((value for key, _, value in pairs if key == name), "")
        return ""

    def python_children(self) -> list[int]:
        children: list[int] = []
        with contextlib.suppress(OSError):
            for thread in self.threads():
                children += map(int, self._read_file(f"task/{thread}/children").split())
        return sorted(child for child in children if _is_same_file(f"/proc/{child}/exe", f"/proc/{self.pid}/exe"))

    def c_function(self, name: str) -> int:
        for mapping in self.mappings:
            if not mapping.offset and _is_c_library(mapping.file) and (found := self._export(mapping, name)):
                return found
        raise InputError(f"process {self.pid} has no {name}(): its Python is linked statically, and cannot load letgo")

    def python_symbol(self, name: str) -> int:
        return self._export(self._interpreter, name)

    def mapping_at(self, address: int) -> Mapping | None:
        return next((mapping for mapping in self.mappings if mapping.start <= address < mapping.end), None)

    def is_in_c_library(self, address: int) -> bool:
        mapping = self.mapping_at(address)
        return mapping is not None and _is_c_library(mapping.file)

    def is_in_interpreter(self, address: int) -> bool:
        mapping = self.mapping_at(address)
        return mapping is not None and mapping.file == self._interpreter.file

    def require_sight_of(self, path: str) -> None:
        if not _is_same_file(self.root + path, path):
            raise InputError(
                f"process {self.pid} cannot see this letgo's files, as in a container. Install letgo there, and "
                "attach from inside, with `docker exec` or `kubectl exec`"
            )

    def _check_state(self) -> None:
        pid, status = self.pid, self.status()
        if not status or status["State"].startswith(("Z", "X")):
            raise InputError(f"there is no process {pid}" if not status else f"process {pid} has ended")
        if pid == os.getpid():
            raise InputError(f"process {pid} is this command")
        if status["Tgid"] != str(pid):
            raise InputError(f"{pid} is a thread; attach to its process, {status['Tgid']}")
        if status.get("TracerPid", "0") != "0":
            raise InputError(f"process {pid} is held by a debugger, pid {status['TracerPid']}; detach that first")
        if status["State"].startswith("T"):
            raise InputError(f"process {pid} is stopped; let it go on with `kill -CONT {pid}`")

    def _missing_right(self) -> str:
        scope = "0"
        with contextlib.suppress(OSError), open("/proc/sys/kernel/yama/ptrace_scope") as file:
            scope = file.read().strip()
        if scope == "3":
            return "kernel.yama.ptrace_scope is 3, which allows nobody. Restart the program with LETGO_WATCH=1"
        if not os.geteuid():
            return "root lacks the SYS_PTRACE capability here. Add it to the container, or use LETGO_WATCH=1"
        if self.uid != os.geteuid():
            return f"it belongs to user {self.uid}. Attach as that user, or with sudo"
        cause = "it is marked as not dumpable" if scope == "0" else f"kernel.yama.ptrace_scope is {scope}"
        return f"{cause}. Attach with sudo, which in a container needs the SYS_PTRACE capability"

    def _find_interpreter(self) -> None:
        program = os.readlink(f"/proc/{self.pid}/exe")
        starts = [m for m in self.mappings if not m.offset and (m.file == program or "/libpython" in m.file)]
        found = next((mapping for mapping in starts if self._export(mapping, "Py_IsInitialized")), None)
        if found is None:
            raise InputError(f"process {self.pid} is {os.path.basename(program)}, not Python")
        self._interpreter = found
        self._version_at = self.python_symbol("Py_Version")
        if not self._version_at:
            raise InputError(f"process {self.pid} runs a Python older than 3.11, which letgo does not support")
        if self.python_symbol("_Py_DecRefShared"):
            raise InputError(f"process {self.pid} runs a free-threaded Python, which letgo does not support")
        _, _, minor, major = self.read(self._version_at, 4)
        if (major, minor) != sys.version_info[:2]:
            python = self._read_file("cmdline").partition("\0")[0]
            python = python if os.path.isabs(python) and "python" in os.path.basename(python) else program
            raise InputError(
                f"process {self.pid} runs Python {major}.{minor}, and this letgo is built for "
                f"{sys.version_info[0]}.{sys.version_info[1]}. Install letgo in that environment, and run "
                f"`{shlex.quote(python)} -m letgo attach {self.pid}`"
            )

    def _export(self, mapping: Mapping, name: str) -> int:
        with contextlib.suppress(OSError):  # the file is mapped as data, not loaded
            return Exports(self.read, mapping.start).address_of(name)
        return 0

    def _read_file(self, name: str) -> str:
        with open(f"/proc/{self.pid}/{name}", "rb") as file:
            return os.fsdecode(file.read())


def _mapping(line: str) -> Mapping:
    span, access, offset, _, _, *file = line.split(maxsplit=5)
    start, _, end = span.partition("-")
    return Mapping(int(start, 16), int(end, 16), access, int(offset, 16), "".join(file))


def _is_c_library(file: str) -> bool:
    return bool(_C_LIBRARY.fullmatch(os.path.basename(file)))


def _is_same_file(one: str, other: str) -> bool:
    with contextlib.suppress(OSError):
        return os.path.samefile(one, other)
    return False
