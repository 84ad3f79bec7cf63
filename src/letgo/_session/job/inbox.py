"""Gets a record from a watched process to the supervisor without the disk.

Each record is one connection to a Unix socket, which the kernel queues until the command has ended. So the program
inherits no descriptor, and never waits for the supervisor.
"""

import _socket
import os
import sys
from collections.abc import Iterator
from contextlib import closing, suppress
from dataclasses import replace

from letgo._formats.capture_file import decode, encode
from letgo._model.capture import Capture
from letgo._model.errors import InputError
from letgo._model.graph import Graph

_QUEUED_RECORDS = 1 << 16  # the system lowers this to its own limit
_CHUNK_BYTES = 1 << 16
_CREDENTIALS_BYTES = 12  # pid, uid and gid


def send_record(address: str, capture: Capture) -> None:
    """Send it without its heap, if that can be done at once. A record that is lost can only cost a pass."""
    if not address:
        return
    with suppress(OSError), closing(_socket.socket(_socket.AF_UNIX)) as line:
        line.setblocking(False)
        line.connect(address)
        if _is_same_user(line):
            data = encode(replace(capture, graph=Graph(), origins=(), ledger=None))
            line.sendall(data, getattr(_socket, "MSG_NOSIGNAL", 0))


class Inbox:
    """The supervisor's end. Its address is empty where it could not be made."""

    def __init__(self, job: str, temporary_folder: str) -> None:
        # On Linux the name needs no room on any disk, and goes with the process.
        self.address = f"\0letgo-{job}" if sys.platform == "linux" else os.path.join(temporary_folder, f"letgo-{job}")
        self._socket = _socket.socket(_socket.AF_UNIX)
        try:
            self._socket.setblocking(False)
            self._socket.bind(self.address)
            self._socket.listen(_QUEUED_RECORDS)
        except OSError:
            self.address = ""

    def records(self) -> Iterator[Capture]:
        """Those that have arrived, in order."""
        while True:
            try:
                descriptor, _ = self._socket._accept()  # type: ignore[attr-defined]
            except OSError:
                return
            with suppress(OSError, InputError), closing(_socket.socket(fileno=descriptor)) as line:
                line.setblocking(False)
                if _is_same_user(line):
                    yield decode(b"".join(iter(lambda: line.recv(_CHUNK_BYTES), b"")), "a received record")

    def close(self) -> None:
        self._socket.close()
        if os.path.isabs(self.address):
            with suppress(OSError):
                os.unlink(self.address)


def _is_same_user(line: _socket.socket) -> bool:
    """Linux's names have no permissions. Elsewhere the file's apply."""
    if sys.platform != "linux":
        return True
    credentials = line.getsockopt(_socket.SOL_SOCKET, _socket.SO_PEERCRED, _CREDENTIALS_BYTES)
    return memoryview(credentials).cast("I")[1] == os.geteuid()
