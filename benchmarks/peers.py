"""How accuracy.py uses each of the other tools. Each function runs `work` and reads what the tool says it left.

The caller has turned automatic collection off, which every one of them needs in order to see a cycle.
"""

import gc
import tempfile
from collections import Counter
from collections.abc import Callable, Iterable, Sequence
from functools import cache
from pathlib import Path
from types import FrameType, ModuleType
from typing import Any, NamedTuple

import memray
import numpy
import objgraph
import refcycle
import torch
from guppy import hpy
from pympler import garbagegraph, refbrowser, summary, tracker
from torch.utils.viz import _cycles

Line = tuple[str, int]
Work = Callable[[], None]

OWNERS = (torch.Tensor, torch.nn.Parameter, torch.UntypedStorage, numpy.ndarray)
OWNER_NAMES = frozenset(kind.__name__ for kind in OWNERS)
REFERRER_DEPTH = 12
LARGE_OBJECT = 1 << 20  # bytes


class Reading(NamedTuple):
    owners: int  # more tensors, storages and arrays than before
    sizes: Counter[Any]  # bytes, by the rows of the tool's report: a type's name, or a stack of lines
    # The objects on the way to a leaked one, or nothing. Asked for apart, since it has its own time limit.
    path: Callable[[], Sequence[object]] = tuple


def with_memray(work: Work) -> Reading:
    """The `--leaks` report: what was allocated and not freed, by stack."""
    with tempfile.TemporaryDirectory() as folder:
        file = Path(folder, "memray.bin")
        with memray.Tracker(file):
            work()
        sizes: Counter[Any] = Counter()
        for record in memray.FileReader(file).get_leaked_allocation_records():
            # pymalloc's arenas, which its manual says to leave out of a report of leaks
            if record.allocator != memray.AllocatorType.MMAP:
                sizes[tuple((name, line) for _, name, line in record.stack_trace())] += record.size
    return Reading(0, sizes)


def with_refcycle(work: Work) -> Reading:
    """`garbage()` for cycles, and `snapshot()` before and after for the rest."""
    old = {id(each) for each in _owners(refcycle.snapshot())}
    work()
    garbage = refcycle.garbage()
    if lost := _owners(garbage):
        return Reading(len(lost), Counter(), lambda: list(garbage.ancestors(lost[-1])))
    new = [id(each) for each in _owners(refcycle.snapshot()) if id(each) not in old]

    def path() -> Sequence[object]:
        graph = refcycle.snapshot()
        above = graph.ancestors(next(each for each in graph if id(each) == new[-1]))
        module = next((each for each in above if _is_module(each)), None)
        target = next(each for each in above if id(each) == new[-1])
        return list(above.shortest_path(module, target)) if module else ()

    return Reading(len(_owners(refcycle.snapshot())) - len(old), Counter(), path)


@cache
def guppy3_session() -> Any:
    """Its baseline takes seconds, so it is taken once, before the forks."""
    session = hpy()
    session.setrelheapu()
    session.setrelheap()
    return session


def with_guppy3(work: Work) -> Reading:
    """`heap()` since `setrelheap()`, and `shpaths`; failing that, `heapu()` for what only an extension keeps."""
    session = guppy3_session()
    old = {id(each) for each in _owners(gc.get_objects())}
    work()
    new = session.heap()
    owners = sum(id(each) not in old for each in _owners(new.nodes))
    rows = list(new.bytype.stat.get_rows())
    if not owners:
        hidden = list(session.heapu().get_rows())
        owners, rows = sum(row.count for row in hidden if _is_owner_name(row.name)), rows + hidden

    def path() -> Sequence[object]:
        leaked = session.iso(*[each for each in _owners(new.nodes) if id(each) not in old][-1:])
        if not leaked and new.byid[0].size >= LARGE_OBJECT:
            leaked = new.byid[0]
        steps = [step for found in leaked.shpaths for step in found.path] if leaked else []
        return [step.theone for step in steps if hasattr(step, "theone")]  # the others are the references

    return Reading(owners, sum((Counter({row.name: row.size}) for row in rows), Counter()), path)


def with_objgraph(work: Work) -> Reading:
    """`typestats()` before and after, as `show_growth()` would collect the cycles; then `find_backref_chain()`."""
    before = objgraph.typestats()
    old = {id(each) for name in OWNER_NAMES for each in objgraph.by_type(name)}
    work()
    after = objgraph.typestats()
    new = [each for name in OWNER_NAMES for each in objgraph.by_type(name) if id(each) not in old][-1:]

    def path() -> Sequence[object]:
        below = {id(each) for each in gc.get_referents(new[0])}  # reaching one of these closes a loop
        chain = objgraph.find_backref_chain(
            new[0], lambda each: objgraph.is_proper_module(each) or id(each) in below, extra_ignore=[id(new)]
        )
        return chain if chain[1:] else ()

    return Reading(sum(after.get(name, 0) - before.get(name, 0) for name in OWNER_NAMES), Counter(), path)


def with_pympler(work: Work) -> Reading:
    """`GarbageGraph` for cycles, `SummaryTracker` for the rest, and `RefBrowser` for the referrers."""
    summaries = tracker.SummaryTracker()
    old = {id(each) for each in _owners(gc.get_objects())}
    work()
    garbage = garbagegraph.GarbageGraph()
    garbagegraph.end_debug_garbage()
    gc.disable()
    if lost := _owners(garbage.objects):
        sizes = sum((Counter({each.type: each.size}) for each in garbage.metadata), Counter())
        return Reading(len(lost), sizes, lambda: garbage.objects)
    garbage.objects.clear()
    gc.garbage.clear()
    rows = summaries.diff()
    new = [each for each in _owners(gc.get_objects()) if id(each) not in old][-1:]

    def path() -> Sequence[object]:
        for depth in range(3, REFERRER_DEPTH + 1, 3):
            browser = refbrowser.RefBrowser(new[0], depth, summary._repr, repeat=False)
            browser.ignore = _ByIdentity([*browser.ignore, new])
            if chain := _way_to_module(browser.get_tree()):
                return chain
        return ()

    owners = sum(count for name, count, _ in rows if _is_owner_name(name))
    return Reading(owners, Counter({name: size for name, _, size in rows}), path)


def with_torch_cycles(work: Work) -> Reading:
    """The graph behind `warn_tensor_cycles()`, told to look for CPU tensors: the public call needs CUDA."""
    work()
    gc.set_debug(gc.DEBUG_SAVEALL)
    gc.collect()
    nodes = _cycles.create_graph(gc.garbage, context=lambda _: None, filter=_is_owner)
    shown = {node.label for node in nodes}
    return Reading(
        sum(node.root for node in nodes),
        Counter(),
        lambda: (
            [each for each in gc.garbage if type(each) is FrameType and _cycles.object_annotation(each) in shown]
            or nodes
        ),
    )


PEERS = {
    "memray": with_memray,
    "refcycle": with_refcycle,
    "guppy3": with_guppy3,
    "objgraph": with_objgraph,
    "pympler": with_pympler,
    "torch": with_torch_cycles,
}
NEED_THAW = frozenset({"refcycle", "objgraph", "pympler"})  # they cannot see a holder that gc.freeze() has hidden


def lines_on(path: Iterable[object]) -> list[Line]:
    """A graph of objects shows a line only in the label of a frame."""
    return [(each.f_code.co_filename, each.f_lineno) for each in path if type(each) is FrameType]


class _ByIdentity(list[object]):
    """RefBrowser asks `in` of its list, which raises for a container of tensors."""

    def __contains__(self, item: object) -> bool:
        return any(each is item for each in self)


def _way_to_module(node: Any) -> list[object]:
    if isinstance(node, str):  # an object that the tree has elsewhere
        return []
    if _is_module(node.o):
        return [node.o]
    return next(([*way, node.o] for child in node.children if (way := _way_to_module(child))), [])


def _is_module(each: object) -> bool:
    return type(each) is ModuleType


def _is_owner(each: object) -> bool:
    return issubclass(type(each), OWNERS)


def _is_owner_name(name: str) -> bool:
    return not name.startswith("dict") and name.rpartition(".")[2] in OWNER_NAMES


def _owners(objects: Iterable[object]) -> list[object]:
    return [each for each in objects if _is_owner(each)]
