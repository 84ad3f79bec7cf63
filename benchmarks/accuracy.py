"""letgo and six other tools on every case and on four leaks in released packages: python benchmarks/accuracy.py

It needs Linux, a C compiler and the `bench` extra. The rules are in docs/benchmarks.md.
"""

import argparse
import gc
import importlib
import importlib.metadata
import math
import multiprocessing
import os
import resource
import runpy
import site
import sys
import time
import warnings
from collections import Counter, defaultdict
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ProcessPoolExecutor
from functools import partial
from pathlib import Path
from types import ModuleType
from typing import Any, NamedTuple

import releases
import torch
from peers import NEED_THAW, PEERS, Line, guppy3_session, lines_on

import letgo

CASES = runpy.run_path(str(Path(__file__).parents[1] / "tests" / "case_runner.py"))
TOOLS = ("letgo", *PEERS)
COLUMNS = ("shown", "bytes", "path", "line")
CALLS = 20  # after the first
WARM_UP = 300  # calls, before a peer's alarm on healthy code counts
FLOOR = 16 << 10  # bytes a call
TOLERANCE = 0.1
RUN_SECONDS, PATH_SECONDS = 60, 5  # of CPU time

Function = Callable[[], object]


class Answer(NamedTuple):
    size: int
    once: bool  # the size is that of the first call, and not of each later one
    lines: Sequence[Line]


class Subject(NamedTuple):
    name: str
    load: Callable[[], Function]  # called in the child, since a case may start threads as it is imported
    answer: Answer | None  # None for healthy code


class Result(NamedTuple):
    tool: str
    name: str
    leaks: bool
    marks: frozenset[str]  # of COLUMNS, and "stopped" where the tool crashed or ran out of time


def in_child(messages: Callable[[], Iterator[Any]]) -> list[Any]:
    """What the generator yields in a fork of this process, up to its end, a crash or a time limit."""
    receiver, sender = multiprocessing.Pipe(duplex=False)

    def serve() -> None:
        allow(RUN_SECONDS)
        for message in messages():
            sender.send(message)
        os._exit(0)  # some cases leave threads running

    child = multiprocessing.get_context("fork").Process(target=serve)
    child.start()
    sender.close()
    received = []
    try:
        while receiver.poll(RUN_SECONDS * 5):
            received.append(receiver.recv())
    except EOFError:
        pass
    child.kill()
    child.join()
    return received


def allow(seconds: int) -> None:
    resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
    resource.setrlimit(resource.RLIMIT_CPU, (math.ceil(time.process_time()) + seconds, resource.RLIM_INFINITY))


def shows(owners: int, sizes: Counter[Any], calls: int) -> bool:
    return owners > 0 or sizes.total() >= FLOOR * calls


def run_peer(tool: str, subject: Subject, calls: int, explain: bool) -> Iterator[Any]:
    function, frozen = subject.load(), gc.get_freeze_count()
    gc.collect()
    gc.disable()

    def work() -> None:
        for _ in range(calls):
            function()

    reading = PEERS[tool](work)
    yield reading.owners, reading.sizes
    if explain and shows(reading.owners, reading.sizes, calls):
        allow(PATH_SECONDS)
        try:
            path = reading.path()
            # The holder may be among what was imported before the fork. A case's own freeze stays.
            if not path and tool in NEED_THAW and gc.get_freeze_count() <= frozen:
                gc.unfreeze()
                path = reading.path()
        except (IndexError, StopIteration):  # it showed bytes, but no object to start from
            path = ()
        yield bool(path), lines_on(path)


def judge_peer(tool: str, subject: Subject, warm_up: int = 0) -> set[str]:
    """What later calls leave is the difference of two runs, so that first calls and the last result cancel out."""
    answer = subject.answer
    once = answer is not None and answer.once
    calls = 1 if once else CALLS
    last = in_child(partial(run_peer, tool, subject, calls if once else 1 + warm_up + calls, answer is not None))
    if not last:
        return {"stopped"}
    owners, sizes = last[0]
    if not once and shows(owners, sizes, calls):
        if not (first := in_child(partial(run_peer, tool, subject, 1 + warm_up, False))):
            return {"stopped"}
        owners, sizes = owners - first[0][0], sizes - first[0][1]
    if not shows(owners, sizes, calls):
        return set()
    if answer is None:
        return {"shown"} if warm_up else judge_peer(tool, subject, WARM_UP)
    has_path, lines = last[1] if last[1:] else (False, [])
    row, largest = sizes.most_common(1)[0] if sizes else ("", 0)
    amounts = largest / calls, sizes.total() / calls
    return marks_for(answer, amounts, has_path, [*lines, *(row if isinstance(row, tuple) else ())])


def judge_letgo(subject: Subject) -> set[str]:
    def check() -> Iterator[Any]:
        yield letgo.check(subject.load()).to_dict()

    reports, answer = in_child(check), subject.answer
    if not reports:
        return {"stopped"}
    if answer is None:
        return set() if reports[0]["verdict"] == "pass" else {"shown"}
    if not reports[0]["findings"] or not (answer.once or reports[0]["verdict"] == "fail"):
        return set()
    top = reports[0]["findings"][0]
    amount = top["bytes_held" if answer.once else "bytes_per_call"] or 0
    has_path = bool(top["path"]) and top["kind"] != "unknown_holder"
    return marks_for(answer, [amount], has_path, [(each["file"], each["line"]) for each in top["culprits"][:1]])


def marks_for(answer: Answer, amounts: Sequence[float], has_path: bool, lines: Sequence[Line]) -> set[str]:
    right = (
        True,
        any(abs(amount - answer.size) <= TOLERANCE * answer.size for amount in amounts),
        has_path,
        any(file.endswith(end) and line == number for file, line in lines for end, number in answer.lines),
    )
    return {column for column, earned in zip(COLUMNS, right, strict=True) if earned}


def judge(subjects: Sequence[Subject], tools: Sequence[str]) -> list[Result]:
    torch.set_num_threads(1)
    importlib.import_module("letgo._api")
    warnings.simplefilter("ignore", FutureWarning)  # torch's deprecated objects warn when a tool looks at them
    gc.collect()
    gc.freeze()  # every tool then passes over the objects of the imports
    results = []
    for tool in sorted(tools, key="guppy3".__eq__):  # last, since its baseline refers to every object
        if tool == "guppy3":
            guppy3_session()
        for subject in subjects:
            marks = judge_letgo(subject) if tool == "letgo" else judge_peer(tool, subject)
            results.append(Result(tool, subject.name, subject.answer is not None, frozenset(marks)))
            print(f"{tool:<9}{subject.name:<46}", *sorted(marks), file=sys.stderr, flush=True)
    return results


def load_case(path: Path, function: str) -> Function:
    module = sys.modules["workload"] = ModuleType("workload")
    module.__file__ = str(path)
    exec(compile(path.read_text(), str(path), "exec"), vars(module))
    return getattr(module, function)  # type: ignore[no-any-return]


def cases() -> Iterator[Subject]:
    for path in sorted(CASES["PROGRAMS"].glob("*.py")):
        expect, marked = CASES["read_case"](path)
        if expect["kind"] != "clean":
            size, lines = expect["bytes_held"] or expect["bytes_per_call"], [(path.name, line) for line in marked]
            yield Subject(path.stem, partial(load_case, path, "leaky"), Answer(size, bool(expect["bytes_held"]), lines))
        healthy = "steady" if expect["kind"] == "clean" else "fixed"
        yield Subject(f"{path.stem}:{healthy}", partial(load_case, path, healthy), None)


def judge_release(workload: Function, fixed: bool, folder: Path, tools: Sequence[str]) -> list[Result]:
    leak = releases.LEAKS[workload]
    site.addsitedir(str(folder))  # which reads its .pth files
    importlib.import_module(leak.module)
    answer = None if fixed else Answer(releases.BYTES, leak.once, leak.lines)
    return judge([Subject(workload.__name__ + ":fixed" * fixed, lambda: workload, answer)], tools)


def judge_releases(names: Sequence[str], tools: Sequence[str], cache: Path) -> Iterator[Result]:
    libraries = os.environ.get("LD_LIBRARY_PATH", "")
    for workload, leak in releases.LEAKS.items():
        if names and workload.__name__ not in names:
            continue
        for requirement in [leak.leaky, leak.fixed] if leak.fixed else [leak.leaky]:
            folder = releases.install(leak, requirement, cache)
            os.environ["LD_LIBRARY_PATH"] = os.pathsep.join(filter(None, [str(folder), libraries]))
            with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as fresh:
                yield from fresh.submit(judge_release, workload, requirement != leak.leaky, folder, tools).result()


def print_table(title: str, results: Sequence[Result]) -> None:
    counts: dict[str, Counter[str]] = defaultdict(Counter)
    for result in results:
        marks = result.marks if result.leaks else ("alarm" if mark == "shown" else mark for mark in result.marks)
        counts[result.tool].update(marks)
    leaks, healthy = (len({each.name for each in results if each.leaks == wanted}) for wanted in (True, False))
    print(f"\n{title}: {leaks} with a leak, {healthy} without\n")
    print("| tool | leak shown | bytes | path | line | false alarms | crashed or timed out |")
    print("| --- |" + " ---: |" * 6)
    for tool, count in counts.items():
        cells = (str(count[column]) for column in (*COLUMNS, "alarm", "stopped"))
        version = letgo.__version__ if tool == "letgo" else importlib.metadata.version(tool)
        print(f"| {tool} {version} | {' | '.join(cells)} |")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("names", nargs="*", help="cases or workloads; all by default")
    parser.add_argument("--tool", action="append", choices=TOOLS, help="may be repeated; all by default")
    parser.add_argument("--cache", type=Path, default=Path.home() / ".cache" / "letgo" / "benchmark-releases")
    arguments = parser.parse_args()
    names, tools = arguments.names, arguments.tool or TOOLS
    subjects = [subject for subject in cases() if not names or subject.name.partition(":")[0] in names]
    if unknown := set(names) - {s.name.partition(":")[0] for s in subjects} - {w.__name__ for w in releases.LEAKS}:
        parser.error(f"no such case or workload: {', '.join(sorted(unknown))}")
    tables = {"Cases": judge(subjects, tools), "Releases": list(judge_releases(names, tools, arguments.cache))}
    for title, results in tables.items():
        if results:
            print_table(title, results)
    print(f"\n{sum(os.times()[:4]) / 60:.1f} CPU minutes")


if __name__ == "__main__":
    main()
