"""The folder through which the command and its target talk. Only the target's user can enter it.

The command writes the request, and locks it for as long as it lives. The target appends lines to the status, touches
it while it works, and writes its captures beside it.
"""

import ast
import contextlib
import json
import os
import shutil
from dataclasses import asdict, dataclass

from letgo._formats.capture_file import SUFFIX
from letgo._formats.records import from_plain
from letgo._model.errors import InputError
from letgo._model.files import read_file
from letgo._model.version import __version__

REQUEST, STATUS, STOP = "request", "status", "stop"
DONE, FAILED = "done", "failed: "
_MAX_STATUS_BYTES = 1 << 16


@dataclass(frozen=True)
class Request:
    seconds: float  # 0 for one capture
    step: str  # MODULE:FUNCTION
    max_pause: float
    version: str = __version__


class Exchange:
    """One side's view of the folder."""

    def __init__(self, folder: str) -> None:
        self.folder = folder

    def create(self, name: str, data: bytes = b"") -> int:
        """A new file that belongs to the folder's owner. Returns its descriptor."""
        descriptor = os.open(self._path(name), os.O_RDWR | os.O_CREAT | os.O_EXCL, 0o600)
        owner = os.stat(self.folder).st_uid
        if owner != os.geteuid():
            os.fchown(descriptor, owner, -1)
        os.write(descriptor, data)
        return descriptor

    def remove(self) -> None:
        shutil.rmtree(self.folder, ignore_errors=True)

    # The command's side.

    def ask(self, request: Request) -> int:
        """The request stands until the returned descriptor is closed."""
        os.close(self.create(STATUS))
        descriptor = self.create(REQUEST, json.dumps(asdict(request)).encode())
        os.lseek(descriptor, 0, os.SEEK_SET)
        os.lockf(descriptor, os.F_LOCK, 0)
        return descriptor

    def ask_to_stop(self) -> None:
        with contextlib.suppress(OSError):
            os.close(self.create(STOP))

    def status(self) -> str:
        """Empty until the target has arrived."""
        lines = read_file(self._path(STATUS), _MAX_STATUS_BYTES).decode(errors="replace").split("\n")[:-1]
        return str(ast.literal_eval(lines[-1])) if lines else ""

    def last_sign_of_life(self) -> int:
        return os.stat(self._path(STATUS)).st_mtime_ns

    def captures(self) -> list[str]:
        with os.scandir(self.folder) as entries:
            return sorted(e.path for e in entries if e.name.endswith(SUFFIX) and e.is_file(follow_symlinks=False))

    # The target's side.

    def request(self) -> Request:
        fields = json.loads(read_file(self._path(REQUEST)))
        if fields.get("version") != __version__:
            raise InputError(f"it has letgo {__version__} from an earlier attach; attach with that version")
        request: Request = from_plain(Request, fields, REQUEST)
        return request

    def give_sign_of_life(self) -> None:
        with contextlib.suppress(OSError):
            os.utime(self._path(STATUS))

    def is_stop_asked(self) -> bool:
        return os.path.exists(self._path(STOP))

    def is_abandoned(self) -> bool:
        try:
            descriptor = os.open(self._path(REQUEST), os.O_RDWR)
        except OSError as error:
            return isinstance(error, FileNotFoundError)  # the program may be out of descriptors for a moment
        try:
            os.lockf(descriptor, os.F_TEST, 0)
        except OSError:
            return False
        finally:
            os.close(descriptor)
        return True

    def _path(self, name: str) -> str:
        return os.path.join(self.folder, name)
