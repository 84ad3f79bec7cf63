"""The public functions. `letgo` imports this module when the first of them is used."""

import os
import weakref
from collections import defaultdict
from collections.abc import Callable
from types import TracebackType
from typing import Self

from letgo._capture.process import collector_off, take_capture
from letgo._formats.capture_file import read_capture, write_capture
from letgo._model.capture import Capture
from letgo._model.errors import InputError
from letgo._model.job_state import OUTCOME
from letgo._pipeline.analysis import suppress
from letgo._pipeline.ranks import merge
from letgo._report import Report
from letgo._session import check as _check
from letgo._session import why as _why
from letgo._session.guard import DEFAULT_BUDGET, Guard
from letgo._session.job.block import JobBlock
from letgo._session.job.conclusion import explain_process, reports_to_merge
from letgo._session.peak import PeakWatch, parse_limit
from letgo._session.project import project_suppressions
from letgo._session.scope import Block


def check(
    fn: Callable[[], object],
    *,
    calls: int | None = None,
    control: Callable[[], object] | None = None,
    max_bytes_per_call: int | None = None,
) -> Report:
    """Call `fn` repeatedly with automatic collection off, and explain what its calls leave behind.

    `calls` is how many are measured; a few more may follow, to find a line. With `control`, only the excess over
    that function is reported. Leaks that stay within `max_bytes_per_call` are notes. An exception from `fn` passes
    through.
    """
    return Report._of(_check.check(fn, calls, control, max_bytes_per_call))


def why(target: object) -> Report:
    """Say why an object, or the object of a `weakref.ref`, is alive. The argument itself does not count."""
    if issubclass(type(target), weakref.ProxyTypes):
        raise InputError("why() cannot see through a weakref.proxy; give it the object, or a weakref.ref")
    targets = [target]
    if issubclass(type(target), weakref.ref):
        targets = [weakref.ref.__call__(target)]  # type: ignore[arg-type]
        if targets[0] is None:
            targets.clear()
    del target
    return Report._of(_why.why(targets))


class _Reporting:
    _report: Report | None = None

    @property
    def report(self) -> Report:
        if self._report is None:
            raise RuntimeError(f"the report is ready once the `with {type(self).__name__}()` block has ended")
        return self._report


class scope(_Reporting):
    """After `with scope() as s:`, `s.report` has what the block allocated and left behind.

    Automatic collection is off in the block. With `strict`, memory that is merely retained is an error.
    """

    def __init__(self, strict: bool = False) -> None:
        self._strict = strict
        self._blocks: list[Block] = []

    def __enter__(self) -> Self:
        self._report = None
        self._blocks.append(Block(self._strict))
        return self

    def __exit__(self, kind: type | None, error: BaseException | None, traceback: TracebackType | None) -> None:
        self._report = Report._of(self._blocks.pop().close())


class peak(_Reporting):
    """After `with peak() as p:`, `p.report` has the block's peak, its holders, and the edits that would lower it.

    The peak includes the tensors that were there before the block. Over `limit`, the verdict is `fail`.
    """

    def __init__(self, limit: int | str | None = None) -> None:
        self._limit = parse_limit(limit)
        self._watches: list[PeakWatch] = []

    def __enter__(self) -> Self:
        self._report = None
        watch = PeakWatch(self._limit)
        watch.start()
        self._watches.append(watch)
        return self

    def __exit__(self, kind: type | None, error: BaseException | None, traceback: TracebackType | None) -> None:
        self._report = Report._of(self._watches.pop().stop("early", error))


class watch(_Reporting):
    """Watches the block as `letgo run` would watch a program. After `with watch() as w:`, `w.report` is the report.

    The captures go to `folder`, $LETGO_FOLDER or a new folder in letgo-captures/.
    """

    def __init__(self, folder: str | os.PathLike[str] | None = None) -> None:
        self._folder = None if folder is None else os.fspath(folder)
        self._blocks: list[JobBlock] = []

    def __enter__(self) -> Self:
        self._report = None
        self._blocks.append(JobBlock(self._folder))
        return self

    def __exit__(self, kind: type | None, error: BaseException | None, traceback: TracebackType | None) -> None:
        self._report = Report._of(self._blocks.pop().close(error))


def guard(budget: int | str = DEFAULT_BUDGET, *, every: int | None = None) -> Guard:
    """Keep cyclic garbage within `budget` bytes on each device, by collecting only when memory calls for it.

    It lasts until its `close()`, the end of its `with` block, or exit; `freed` has the bytes so far. With `every`, it
    collects at each such number of steps and at no other time, so that all ranks pause together.
    """
    return Guard(budget, every)


def setup_worker() -> None:
    """Watch this process as `letgo run` would: Ray's `worker_process_setup_hook`. Captures go to $LETGO_FOLDER."""
    from letgo._launch.lifetime import watch_as_worker

    watch_as_worker()


def capture() -> Capture:
    """Record what holds this process's buffers now. It runs none of the program's code, and collects nothing."""
    return take_capture()


def save(capture: Capture, path: str | os.PathLike[str]) -> None:
    """Write a capture to a file, whole or not at all. `letgo report` looks for `*.letgo` in a folder."""
    _require_captures(capture)
    write_capture(capture, path)


def load(path: str | os.PathLike[str]) -> Capture:
    """Read a saved capture. A file that is not one, is cut off or is from a newer letgo raises a ValueError."""
    return read_capture(path)


def analyze(*captures: Capture) -> Report:
    """Explain captures. Several of one process show what grew; those of several processes are merged."""
    _require_captures(*captures)
    processes = defaultdict(list)
    for each in sorted(captures, key=lambda each: each.time):
        if each.reason != OUTCOME:
            processes[each.process.host, each.job_state.key if each.job_state else each.process.pid].append(each)
    if not processes:
        raise InputError("this capture only says how the command ended; analyze() needs the others of its folder too")
    with collector_off():
        explained = [(explain_process(series), series[-1]) for series in processes.values()]
    reports = reports_to_merge(explained, (each for each in captures if each.reason == OUTCOME))
    return Report._of(suppress(merge(reports) if reports[1:] else reports[0], project_suppressions()))


def _require_captures(*captures: object) -> None:
    if not captures:
        raise InputError("analyze() needs at least one capture")
    for each in captures:
        if not isinstance(each, Capture):
            raise TypeError(f"expected a Capture from letgo.capture() or letgo.load(), not a {type(each).__name__}")
