"""The sandbox where mounts are forbidden, as in a container: a copy of the project, and Landlock for all the rest."""

import contextlib
import ctypes
import os
import shutil
import struct
from pathlib import Path

from letgo._fix.sandbox.kernel import call
from letgo._fix.sandbox.plan import NoSandbox, Plan, content_of
from letgo._model.units import GIB
from letgo._versions.overlay import Overlay

_MAX_COPIED_BYTES, _MAX_COPIED_FILES = GIB, 20_000  # what is beyond them is linked, and so read-only
_CREATE_RULESET, _ADD_RULE, _RESTRICT_SELF, _NO_NEW_PRIVILEGES = 444, 445, 446, 38
_WRITE_FILE, _TRUNCATE, _CONNECT_TCP = 1 << 1, 1 << 14, 1 << 1
_WRITES = _WRITE_FILE | sum(1 << bit for bit in range(4, 15))  # removing, making, moving and truncating
_MIN_VERSION = 3  # earlier ones let any file be truncated
_CACHES = ("TMPDIR", "TRITON_CACHE_DIR", "TORCHINDUCTOR_CACHE_DIR", "CUDA_CACHE_PATH", "MPLCONFIGDIR")


class Mirror:
    """Without `fenced`, writes outside of the project are not stopped."""

    def __init__(self, plan: Plan, fenced: bool = True) -> None:
        self._plan, self._fenced, self._root = plan, fenced, plan.scratch / "project"
        self._version = _landlock_version() if fenced else 0
        self._copy_project()
        overlay = Overlay(str(plan.project), str(self._root), pinned=dict(self._place_edits()))
        self._before = self._stamps()
        self.folder = str(overlay.folder())
        boot = plan.scratch / "boot"
        boot.mkdir()
        overlay.write_startup(boot)
        # letgo's own start-up hands over to this one, so it has to come first.
        path = plan.env.get("PYTHONPATH", "").split(os.pathsep)
        first = [entry for entry in path[:1] if os.path.isfile(os.path.join(entry, "sitecustomize.py"))]
        self.env = {**plan.env, "PWD": self.folder}
        self.env["PYTHONPATH"] = os.pathsep.join(filter(None, [*first, str(boot), *path[len(first) :]]))
        for name in _CACHES:
            self.env[name] = str(plan.scratch / name.lower())
            os.mkdir(self.env[name])

    def confine(self) -> None:
        """In the command's process, before it starts."""
        if not self._fenced:
            return
        network = _CONNECT_TCP if self._version > _MIN_VERSION and not self._plan.network else 0
        handled = ctypes.create_string_buffer(struct.pack("QQ", _WRITES, network))
        rules = call("syscall", _CREATE_RULESET, handled, 16, 0)
        devices = [entry.path for entry in os.scandir("/dev") if entry.name != "shm" and not entry.is_symlink()]
        allowed = dict.fromkeys([*devices, "/proc"], _WRITE_FILE | _TRUNCATE)
        for path, rights in (allowed | dict.fromkeys([self._plan.scratch, self._plan.records], _WRITES)).items():
            self._allow(rules, path, rights)
        if not _has_files("/dev/shm"):  # semaphores and workers' tensors need it, but it may hold a data set
            self._allow(rules, "/dev/shm", _WRITES)
        call("prctl", _NO_NEW_PRIVILEGES, 1, 0, 0, 0)
        call("syscall", _RESTRICT_SELF, rules, 0)

    def written(self) -> dict[str, str]:
        now = self._stamps()
        found = {path: content_of(path) for path, stamp in now.items() if self._before.get(path) != stamp}
        found |= dict.fromkeys(self._before.keys() - now.keys(), "\0deleted")
        return {str(self._plan.project / os.path.relpath(path, self._root)): text for path, text in found.items()}

    def _allow(self, rules: int, path: str | Path, rights: int) -> None:
        with contextlib.suppress(OSError):
            rule = ctypes.create_string_buffer(struct.pack("=Qi", rights, os.open(path, os.O_PATH)))
            call("syscall", _ADD_RULE, rules, 1, rule, 0)

    def _copy_project(self) -> None:
        """Breadth first, so that a deep folder of data is what ends up linked."""
        project, size, count = self._plan.project, 0, 0
        needed = {parent for path in (Path.cwd() / "_", *self._plan.files) for parent in path.parents}
        queue = [project]
        for folder in queue:
            (self._root / folder.relative_to(project)).mkdir()
            for path in sorted(folder.iterdir()):
                copy, count = self._root / path.relative_to(project), count + 1
                is_plain = not path.is_symlink() and os.access(path, os.R_OK) and path != self._plan.scratch.parent
                is_affordable = is_plain and count <= _MAX_COPIED_FILES
                if path in needed or (is_affordable and path.is_dir() and not _is_environment(path)):
                    queue.append(path)
                elif is_affordable and path.is_file() and size + path.stat().st_size <= _MAX_COPIED_BYTES:
                    size += path.stat().st_size
                    shutil.copy2(path, copy)
                elif path.is_symlink() and path.resolve().is_relative_to(project):
                    copy.symlink_to(self._root / path.resolve().relative_to(project))
                elif is_plain and path.suffix == ".py" and path.is_file():  # Python follows a script's link
                    shutil.copy2(path, copy)
                elif is_plain and not self._fenced and not _is_environment(path) and (path.is_file() or path.is_dir()):
                    raise NoSandbox(f"the project is too large to copy, and with no fence a run could write to {path}")
                else:
                    copy.symlink_to(path)

    def _place_edits(self) -> list[tuple[str, str]]:
        """Returns the modules that the import system has to be told of."""
        pinned = []
        for number, (path, data) in enumerate(self._plan.files.items()):
            if path.is_relative_to(self._plan.project) and not any(map(_is_environment, path.parents)):
                copy = self._root / path.relative_to(self._plan.project)
            else:
                copy = self._plan.scratch / f"edited{number}" / path.name
                copy.parent.mkdir()
                for sibling in path.parent.iterdir():  # a module finds its data through `__file__`
                    copy.with_name(sibling.name).symlink_to(sibling)
                pinned.append((_module_name(path), str(copy)))
            copy.unlink(missing_ok=True)
            copy.write_bytes(data)
        return pinned

    def _stamps(self) -> dict[str, tuple[int, int]]:
        paths = (os.path.join(parent, name) for parent, _, names in os.walk(self._root) for name in names)
        files = (path for path in paths if os.path.isfile(path) and not os.path.islink(path))
        return {path: (os.stat(path).st_ctime_ns, os.stat(path).st_size) for path in files}


def _landlock_version() -> int:
    try:
        version = call("syscall", _CREATE_RULESET, None, 0, 1)
    except OSError as error:
        raise NoSandbox(f"Landlock: {error.strerror}") from None
    if version < _MIN_VERSION:
        raise NoSandbox("Landlock: it needs Linux 6.2")
    return version


def _has_files(folder: str) -> bool:
    """Other than those that libraries make for their processes."""
    return any(not name.startswith(("sem.", "torch_", "psm_", "nccl-", "__KMP")) for name in os.listdir(folder))


def _is_environment(folder: Path) -> bool:
    return folder.name == ".git" or any(os.path.exists(folder / mark) for mark in ("pyvenv.cfg", "conda-meta"))


def _module_name(path: Path) -> str:
    parts = [] if path.stem == "__init__" else [path.stem]
    while (path := path.parent) != path.parent and (path / "__init__.py").is_file():
        parts.insert(0, path.name)
    return ".".join(parts)
