"""Runs a plan under a keeper: a forked process that enters the sandbox, starts the command, and ends all it started."""

import contextlib
import glob
import json
import os
import shutil
import signal
import stat
import subprocess
import tempfile
import time
import traceback
from collections.abc import Callable, Iterator, Mapping, Sequence
from functools import partial
from pathlib import Path
from typing import IO, Any, NoReturn

from letgo._fix.sandbox.kernel import call
from letgo._fix.sandbox.mirror import Mirror
from letgo._fix.sandbox.mounts import View
from letgo._fix.sandbox.plan import NoSandbox, Plan, Ran

Kind = Callable[[Plan], View | Mirror]
SAFE_KINDS: tuple[Kind, ...] = (View, Mirror)
UNFENCED: Kind = partial(Mirror, fenced=False)
_PARENT_DEATH_SIGNAL, _ADOPT_ORPHANS = 1, 36
_ENDINGS = {signal.SIGINT, signal.SIGTERM, signal.SIGHUP}
_POLL_SECONDS = 0.02


class Sandbox:
    """It uses the first of the kinds that the machine allows."""

    def __init__(self, folder: Path, project: Path, network: bool, kinds: Sequence[Kind] = SAFE_KINDS) -> None:
        self.records = folder / "records"  # empty at the start of each run, and at the same path in all
        self.has_network = network
        self._scratch, self._project, self._kinds = folder / "trial", project, list(kinds)

    def run(
        self,
        command: Sequence[str],
        env: Mapping[str, str],
        files: Mapping[Path, bytes],
        tick: Callable[[], None],
        records: Path | None = None,
    ) -> Ran:
        _empty(self.records)
        plan = Plan(command, env, files, records or self.records, self._scratch, self._project, self.has_network)
        refusals = []
        while self._kinds:
            try:
                _empty(self._scratch)
                return _run(plan, self._kinds[0], tick)
            except NoSandbox as refusal:
                refusals.append(str(refusal))
                del self._kinds[0]
        raise NoSandbox("; ".join(refusals))

    def users_path(self, path: str, edited: Sequence[Path]) -> str:
        """The file that a run with these files edited knew by this name."""
        for number, file in enumerate(edited):
            path = path.replace(f"{self._scratch}/edited{number}/", f"{file.parent}/")
        return path.replace(str(self._scratch / "project"), str(self._project))


def _empty(folder: Path) -> None:
    for parent, folders, _ in os.walk(folder):
        for path in (os.path.join(parent, name) for name in folders):
            if not os.path.islink(path):
                os.chmod(path, 0o700)  # overlayfs leaves a folder that no one may read
    if folder.exists():
        shutil.rmtree(folder)
    folder.mkdir()


def _run(plan: Plan, kind: Kind, tick: Callable[[], None]) -> Ran:
    with contextlib.ExitStack() as stack:
        out, err, answer = (stack.enter_context(tempfile.TemporaryFile(dir=plan.scratch)) for _ in range(3))
        parent, mask = os.getpid(), signal.pthread_sigmask(signal.SIG_BLOCK, _ENDINGS)
        if not (keeper := os.fork()):
            _keep(plan, kind, parent, out, err, answer)
        try:
            signal.pthread_sigmask(signal.SIG_SETMASK, mask)
            while not os.waitpid(keeper, os.WNOHANG)[0]:
                tick()
                time.sleep(_POLL_SECONDS)
        except BaseException:
            with contextlib.suppress(OSError):
                os.kill(keeper, signal.SIGTERM)
                os.waitpid(keeper, 0)
            raise
        stdout, stderr, text = (os.pread(f.fileno(), os.fstat(f.fileno()).st_size, 0) for f in (out, err, answer))
    said = json.loads(text or "{}")
    if "refusal" in said:
        raise NoSandbox(said["refusal"])
    if "status" not in said:
        raise RuntimeError(f"the sandbox's keeper failed: {said.get('fault', 'it was killed')}")
    decode = partial(bytes.decode, errors="surrogateescape")
    return Ran(said["status"], decode(stdout), decode(stderr), said["written"])


def _keep(plan: Plan, kind: Kind, parent: int, out: IO[bytes], err: IO[bytes], answer: IO[bytes]) -> NoReturn:
    """Its signals stay blocked, and it asks for them, so none can cut the clean-up short."""
    said: dict[str, Any] = {}
    try:
        os.setsid()  # the command cannot reach the terminal
        box = kind(plan)
        with contextlib.suppress(OSError):
            call("prctl", _ADOPT_ORPHANS, 1, 0, 0, 0)
            call("prctl", _PARENT_DEATH_SIGNAL, int(signal.SIGTERM), 0, 0, 0)

        def prepare() -> None:
            signal.pthread_sigmask(signal.SIG_UNBLOCK, _ENDINGS)
            box.confine()

        command = [_within(word, plan, box.folder) for word in plan.command]
        options: dict[str, Any] = {"stdin": _input(), "stdout": out, "stderr": err, "env": box.env, "cwd": box.folder}
        child = subprocess.Popen(command, process_group=0, preexec_fn=prepare, **options)
        try:
            while child.poll() is None and not signal.sigpending() & _ENDINGS and os.getppid() == parent:
                time.sleep(_POLL_SECONDS)
        finally:
            _end_all(child.pid)
        if child.returncode is not None:
            said = {"status": child.returncode, "written": box.written()}
    except NoSandbox as refusal:
        said = {"refusal": str(refusal)}
    except BaseException:
        said = {"fault": traceback.format_exc()}
    finally:
        try:
            answer.write(json.dumps(said).encode())
            answer.flush()
        finally:
            os._exit(0)


def _within(word: str, plan: Plan, folder: str) -> str:
    """Where the working directory is a copy, so is each of the project's files that the command names."""
    if folder == os.getcwd() or not word.startswith(f"{plan.project}{os.sep}") or word == plan.command[0]:
        return word
    return word if word.startswith(str(plan.scratch.parent)) else os.path.join(folder, os.path.relpath(word))


def _input() -> int:
    """A file can be read again by each run. A pipe or a keyboard cannot."""
    with contextlib.suppress(OSError):
        if stat.S_ISREG(os.fstat(0).st_mode):
            return os.open("/dev/stdin", os.O_RDONLY)
    return subprocess.DEVNULL


def _end_all(group: int) -> None:
    with contextlib.suppress(OSError):
        os.killpg(group, signal.SIGKILL)
    while children := list(_children()):  # daemons have left the group, and are adopted one generation at a time
        for pid in children:
            os.kill(pid, signal.SIGKILL)
            os.waitpid(pid, 0)


def _children() -> Iterator[int]:
    for path in glob.glob("/proc/[0-9]*/stat"):
        with contextlib.suppress(OSError, IndexError):
            if int(Path(path).read_bytes().rpartition(b")")[2].split()[1]) == os.getpid():
                yield int(path.split("/")[2])
