"""The walker in C against the one in plain Python."""

import gc
import types
from collections import Counter, defaultdict

import pytest
from walker import reference
from walker.tangles import Tangle
from walker.views import SIZE, View

from letgo._capture import _heap
from letgo._capture.naming import VIAS


@pytest.mark.parametrize("seed", range(30))
@pytest.mark.slow
def test_a_random_graph_has_the_same_objects_references_and_counts(seed):
    tangle = Tangle(seed)
    graph = reference.walk(tangle.links)
    wanted = reference.leading_to(graph, tangle.buffers)
    view = View()

    assert wanted == {address for address in graph if address in view and view.node(address).label.type != "str"}
    found = defaultdict(Counter)
    for edge in view.edges:
        source, target = view.nodes[edge.source], view.nodes[edge.target]
        if target.address in wanted and target.label.role != "buffer":
            found[source.address][target.address] += 1
    for address in wanted:
        assert found[address] == {target: count for target, count in graph[address].items() if target in wanted}
        assert (view.node(address).refcount, view.node(address).excess) == (reference.reference_count(address), 0)
    assert [view.node(address).size for address in tangle.buffers] == [SIZE << power for power in range(5)]


def whole_heap():
    """With `object` as an owner type, the walker gives out everything. {address: (object, [(target, via)])}"""
    itself, unlimited = ((),), 1 << 31
    (vertices, edges, _), *_ = _heap.walk(
        ((object, itself),), (), None, None, [], {}, None, False, 1 << 40, unlimited, unlimited
    )
    vertices, edges = list(zip(*vertices, strict=True)), zip(*edges, strict=True)
    heap = {address: (detail[0][0], []) for address, _, detail, *_ in vertices if type(detail) is list}
    for source, target, via, _ in edges:
        if vertices[source][0] in heap:
            heap[vertices[source][0]][1].append((vertices[target][0], VIAS[via]))
    return heap


def is_passed_over(item):
    if type(item) in (str, bytes, bytearray):
        return len(item) < SIZE
    return issubclass(type(item), type) and not gc.is_tracked(item)


def test_the_whole_heap_of_this_process_has_the_same_references():
    # Methods and frames are given out as a description, and not as themselves.
    described = types.MethodType, types.FrameType, types.GeneratorType, types.CoroutineType
    tracked = [item for item in gc.get_objects() if not issubclass(type(item), described)]
    before = [reference.referents(item) for item in tracked]
    heap = whole_heap()

    assert len(tracked) > 10_000
    for item, expected in zip(tracked, before, strict=True):
        if expected == reference.referents(item):
            found = Counter(target for target, _ in heap[id(item)][1])
            assert not found - expected
            assert all(is_passed_over(reference.object_at(address)) for address in expected - found)


def test_every_reference_of_the_common_types_has_a_name():
    common = dict, list, tuple, set, frozenset, types.CellType, types.TracebackType, types.SimpleNamespace
    unnamed = Counter()
    for item, edges in whole_heap().values():
        written_in_python = type(item).__base__ is object and "__weakref__" in vars(type(item))
        if written_in_python or id(type(item)) in map(id, common):
            unnamed.update(type(item) for _, via in edges if via == "internal")
    assert not unnamed
