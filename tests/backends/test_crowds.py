"""A large graph has one node for each crowd of like objects, and has to give the answers that a whole one would."""

import collections
import gc

import numpy as np
import pytest
import torch

import letgo

KIB = 1024
WEIGHT = torch.ones(16 * KIB, requires_grad=True)


class Record:
    def __init__(self, data, previous=None):
        self.data, self.previous = data, previous


def appends_arrays(state):
    state["kept"].extend(np.ones(KIB) for _ in range(20))


def appends_records_with_views(state):
    state["kept"].extend(Record(torch.ones(16 * KIB)[:8]) for _ in range(20))


def keeps_graphs(state):
    state["kept"].extend(torch.sigmoid(WEIGHT + 1).mean() for _ in range(20))


def sums_graphs(state):
    for _ in range(20):
        state["total"] = state["total"] + torch.sigmoid(WEIGHT + 1).mean()


def links_records(state):
    for _ in range(20):
        state["last"] = Record(torch.ones(16 * KIB), state["last"])


def links_closures(state):
    def link(data, previous):
        return lambda: (data, previous)

    for _ in range(20):
        state["last"] = link(torch.ones(16 * KIB), state["last"])


def borrows_from_arrays(state):
    state["kept"].extend(torch.from_numpy(np.ones(KIB)) for _ in range(20))


def makes_cycles(state):
    for _ in range(20):
        record = Record(torch.ones(16 * KIB))
        record.previous = record


def makes_native_cycles(state):
    for _ in range(20):
        tensor = torch.ones(128, 128)
        tensor.transposed = tensor.t()


def fills_a_bounded_queue(state):
    state["recent"].extend(np.ones(KIB) for _ in range(20))


def replaces_its_items(state):
    state["kept"] = [np.ones(KIB) for _ in range(200)]


def answers(function):
    state = {"kept": [], "total": 0, "last": None, "recent": collections.deque(maxlen=5000)}
    report = letgo.check(lambda: function(state), calls=9)
    gc.collect()
    return report.verdict, [
        (found.kind, found.severity, found.fingerprint, found.bytes_per_call, found.freed_by_gc, found.culprits[:1])
        for found in report.findings
        if found.bytes_held > 64 * KIB
    ]


@pytest.mark.parametrize(
    "function",
    [
        *(appends_arrays, appends_records_with_views, keeps_graphs, sums_graphs, links_records, borrows_from_arrays),
        *(links_closures, makes_cycles, makes_native_cycles, fills_a_bounded_queue, replaces_its_items),
    ],
)
@pytest.mark.slow
def test_folding_changes_no_answer(function, monkeypatch):
    whole = answers(function)
    monkeypatch.setattr("letgo._capture.headroom._UNFOLDED_NODES", 2)
    assert answers(function) == whole
    assert whole[1]


def test_many_arrays_are_a_few_nodes_with_all_their_bytes():
    with letgo.scope() as block:
        kept = [np.ones(10) for _ in range(100_000)]
    assert block.report.findings[0].bytes_held == block.report.findings[0].bytes_freed_by_cut == 80 * len(kept)
    assert max(node.members for node in letgo.capture().graph.nodes) == len(kept)


def test_a_crowd_that_was_there_before_is_not_blamed_on_a_block():
    kept = [np.ones(100) for _ in range(30_000)]
    with letgo.scope() as block:
        kept.pop()
    assert not block.report.findings


def test_a_capture_is_refused_rather_than_take_the_memory_that_is_left(monkeypatch):
    monkeypatch.setattr("letgo._capture.headroom.free_host_memory", lambda: 2 << 20)
    with pytest.raises(MemoryError, match="too little host memory"):
        letgo.capture()
