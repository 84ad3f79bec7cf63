"""The best sandbox: a mount namespace in which every folder is a copy-on-write view of itself, or else read-only."""

import contextlib
import fcntl
import os
import re
import shutil
import socket
import stat
import struct
from collections.abc import Iterator
from pathlib import Path

from letgo._fix.sandbox.kernel import call
from letgo._fix.sandbox.plan import NoSandbox, Plan, content_of

_NEW_MOUNTS, _NEW_USERS, _NEW_NETWORK = 0x20000, 0x10000000, 0x40000000
_READ_ONLY, _REMOUNT, _BIND, _RECURSIVE, _PRIVATE = 1, 32, 4096, 16384, 1 << 18
_LOCKED_FLAGS = 2 | 4 | 8  # nosuid, nodev and noexec, which a remount has to repeat
_SET_INTERFACE_FLAGS, _UP = 0x8914, 1
_NOT_FILES = ("/proc", "/sys", "/dev/pts", "/dev/mqueue")


class View:
    """Making one moves this process, and all that it starts, into the view for good."""

    def __init__(self, plan: Plan) -> None:
        self.env, self.folder = dict(plan.env), os.getcwd()
        self._uppers: dict[Path, str] = {}  # where the writes to each folder go
        try:
            self._has_own_users = _unshare(_NEW_MOUNTS | _NEW_NETWORK * (not plan.network))
            _mount("", "/", flags=_RECURSIVE | _PRIVATE)
            self._build(plan)
            if not plan.network:
                with socket.socket() as handle:  # ranks and workers talk over loopback
                    fcntl.ioctl(handle, _SET_INTERFACE_FLAGS, struct.pack("16sH22x", b"lo", _UP))
        except OSError as error:
            raise NoSandbox(f"mount namespace: {error.strerror}") from None

    def confine(self) -> None:
        """The view is the confinement."""

    def written(self) -> dict[str, str]:
        found = {}
        for folder, upper in self._uppers.items():
            for parent, _, names in os.walk(upper):
                for path in (os.path.join(parent, name) for name in names):
                    mode = os.lstat(path).st_mode
                    if stat.S_ISREG(mode) or stat.S_ISCHR(mode):  # overlayfs marks a deletion with a device
                        content = content_of(path) if stat.S_ISREG(mode) else "\0deleted"
                        found[str(folder / os.path.relpath(path, upper))] = content
        return found

    def _build(self, plan: Plan) -> None:
        points = _mount_points()
        edited = {path: plan.scratch / f"edited{number}" for number, path in enumerate(plan.files)}
        for path, copy in edited.items():
            copy.write_bytes(plan.files[path])
            if path.exists():
                shutil.copymode(path, copy)
                os.utime(copy, (path.stat().st_mtime + 2,) * 2)  # so that Python finds its cached bytecode stale
        sources = {path: _handle(source) for path, source in (*edited.items(), (plan.records, plan.records))}
        layers = _layers_folder(plan.scratch)
        wanted = (Path(self.folder), Path.home().resolve())
        for number, folder in enumerate(list(self._folders(Path("/"), points, wanted))):
            with contextlib.suppress(OSError):  # it becomes read-only
                self._uppers[folder] = _overlay(folder, f"{layers}/{number}")
        if not any(Path(self.folder).is_relative_to(folder) for folder in self._uppers):
            raise NoSandbox(f"mount namespace: no overlay can be laid over {self.folder}")
        for path, source in sources.items():
            if not path.exists():
                path.touch()
            _mount(source, path, flags=_BIND)
        for point in points - self._uppers.keys():
            _make_read_only(point)

    def _folders(self, folder: Path, points: set[Path], wanted: tuple[Path, ...]) -> Iterator[Path]:
        """The largest that one overlay can cover. It shows no mount beneath it."""
        if str(folder) in _NOT_FILES or not os.access(folder, os.X_OK):
            return
        has_mounts = any(folder in point.parents for point in points)
        # In a user namespace, overlayfs cannot copy another user's folder on the way to one of ours.
        between = (parent for path in wanted for parent in (path, *path.parents) if folder in parent.parents)
        is_foreign = (os.stat(one)[4:6] != (os.geteuid(), os.getegid()) for one in between if os.path.exists(one))
        if not has_mounts and not (self._has_own_users and any(is_foreign)):
            yield from [folder] * (not os.statvfs(folder).f_flag & os.ST_RDONLY)
            return
        with contextlib.suppress(OSError):
            for entry in list(os.scandir(folder)):
                if entry.is_dir(follow_symlinks=False) and (str(folder) != "/dev" or entry.name == "shm"):
                    yield from self._folders(Path(entry.path), points, wanted)


def _unshare(flags: int) -> bool:
    """Returns whether that took a user namespace, in which this process keeps its ids."""
    with contextlib.suppress(PermissionError):
        call("unshare", flags)
        return False
    user, group = os.geteuid(), os.getegid()
    call("unshare", flags | _NEW_USERS)
    for name, text in ("setgroups", "deny"), ("uid_map", f"{user} {user} 1"), ("gid_map", f"{group} {group} 1"):
        Path("/proc/self", name).write_text(text)
    return True


def _mount(source: str, target: str | Path, kind: str = "", flags: int = 0, options: str = "") -> None:
    call("mount", os.fsencode(source), os.fsencode(target), kind.encode() or None, flags, options.encode() or None)


def _handle(path: str | Path) -> str:
    """A name that still leads there once the path is covered, and that has no comma or colon."""
    return f"/proc/self/fd/{os.open(path, os.O_PATH)}"


def _mount_points() -> set[Path]:
    fields = (line.split(b" ")[4] for line in Path("/proc/self/mountinfo").read_bytes().splitlines())
    unescaped = (re.sub(rb"\\([0-7]{3})", lambda code: bytes([int(code[1], 8)]), field) for field in fields)
    return {Path(os.fsdecode(point)) for point in unescaped}


def _layers_folder(scratch: Path) -> str:
    """On disk if its file system can hold an overlay's writes, and otherwise in memory."""
    probe, layers = scratch / "probe", scratch / "layers"
    probe.mkdir()
    layers.mkdir()
    try:
        _overlay(probe, str(layers / "probe"))
        call("umount2", os.fsencode(probe), 2)
    except OSError:
        _mount("tmpfs", layers, "tmpfs")
    return _handle(layers)


def _overlay(folder: Path, layer: str) -> str:
    upper, work = f"{layer}/upper", f"{layer}/work"
    for path in upper, work:
        os.makedirs(path)
    shutil.copymode(folder, upper)
    options = f"lowerdir={_handle(folder)},upperdir={upper},workdir={work}"
    try:
        _mount("overlay", folder, "overlay", options=f"{options},redirect_dir=on")  # lets a folder be renamed
    except OSError:
        _mount("overlay", folder, "overlay", options=f"{options},userxattr")
    return upper


def _make_read_only(point: Path) -> None:
    if any(point.is_relative_to(folder) for folder in _NOT_FILES):
        return
    try:
        flags = os.statvfs(point).f_flag
    except (FileNotFoundError, PermissionError):  # the command cannot reach it either
        return
    if not flags & os.ST_RDONLY and (os.path.ismount(point) or _is_mounted_on(point)):
        _mount("", point, flags=_REMOUNT | _BIND | _READ_ONLY | flags & _LOCKED_FLAGS)


def _is_mounted_on(point: Path) -> bool:
    """As opposed to hidden under a later mount. `ismount` misses a bind mount within one file system."""
    reports = (Path("/proc/self/fdinfo", os.path.basename(_handle(path))) for path in (point, point.parent))
    own, outer = (re.findall(r"mnt_id:.*", report.read_text()) for report in reports)
    return not own or own != outer
