"""Time to find what holds 100 tensors among a million objects, for letgo and five other tools in one run.

python benchmarks/heaps_peers.py needs the `bench` extra. memray is left out: it records allocations, and reads no heap.
"""

import gc
import multiprocessing
import signal
import warnings
from collections.abc import Callable
from types import ModuleType

import heaps
import objgraph
import refcycle
import torch
from guppy import hpy
from pympler import muppy, summary
from torch.utils.viz import _cycles

import letgo

LIMIT = 60  # collections' worth of CPU time


def is_tensor(each: object) -> bool:
    return type(each) is torch.Tensor


def with_letgo() -> None:
    assert "KEPT" in str(letgo.analyze(letgo.capture()))


def with_guppy3() -> None:
    tensors = hpy().iso(*filter(is_tensor, gc.get_objects()))  # much faster than classifying its heap()
    assert "KEPT" in str(tensors.shpaths)


def with_objgraph() -> None:
    for tensor in objgraph.by_type("Tensor"):
        objgraph.find_backref_chain(tensor, objgraph.is_proper_module)


def with_refcycle() -> None:
    graph = refcycle.snapshot()
    for tensor in filter(is_tensor, graph):
        above = graph.ancestors(tensor)
        above.shortest_path(next(each for each in above if type(each) is ModuleType), tensor)


def with_pympler() -> None:
    """Only its summary by type, which comes before any search for holders."""
    summary.summarize(muppy.get_objects())


def with_torch() -> None:
    _cycles.create_graph(gc.get_objects(), context=lambda _: None, filter=is_tensor)


def time_in_child(action: Callable[[], None]) -> None:
    """A fork can be killed at the limit, whatever exceptions the tool swallows."""

    def measure() -> None:
        gc.collect()  # which copies the pages that the fork shares
        collection = heaps.cpu_seconds(gc.collect)
        signal.setitimer(signal.ITIMER_PROF, LIMIT * collection)
        seconds = heaps.cpu_seconds(action)
        print(f"{seconds / collection:.2f} x gc.collect(), {seconds:.2f} s", flush=True)

    child = multiprocessing.get_context("fork").Process(target=measure)
    child.start()
    child.join()
    if child.exitcode:
        print(f"over {LIMIT} x" if child.exitcode == -signal.SIGPROF else "failed")


def main() -> None:
    warnings.simplefilter("ignore", FutureWarning)  # torch's deprecated objects warn when a tool looks at them
    str(letgo.analyze(letgo.capture()))  # imports are not part of the cost
    str(hpy().iso(heaps.KEPT).shpaths)
    gc.disable()
    heaps.HEAPS["1m"](torch)
    for action in with_letgo, with_guppy3, with_objgraph, with_refcycle, with_pympler, with_torch:
        print(f"{action.__name__.removeprefix('with_'):<13}", end="", flush=True)
        time_in_child(action)


if __name__ == "__main__":
    main()
