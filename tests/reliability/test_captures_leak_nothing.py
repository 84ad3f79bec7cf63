"""A thousand captures leave no object, no reference and no native memory behind."""

import gc
import json
import weakref

import pytest
from support import run_python

import letgo

PROGRAM = """
import collections, gc, json, os, sys, weakref
import letgo
from letgo._capture.process import read_counters, take_baseline, take_capture

class Holder:
    pass

holder = Holder()
holder.recent, holder.callback = collections.deque([bytearray(1 << 16)], 3), (lambda held: lambda: held)(bytes(1 << 16))
weakref.finalize(holder, int)
watched = holder, Holder, holder.recent, holder.recent[0], holder.callback.__code__, "recent", None, False

def use(rounds):
    for _ in range(rounds):
        letgo.capture()
        take_capture(since=take_baseline()[1], targets=[holder])
        letgo.analyze(letgo.capture())

def reading():
    sys._clear_type_cache()
    statm = "/proc/self/statm"
    return {
        "garbage": gc.collect(),
        "references": sum(map(sys.getrefcount, watched)),
        "blocks": sys.getallocatedblocks(),
        "malloc": sum(counter.allocated for counter in read_counters()),
        "mapped": int(open(statm).read().split()[0]) * os.sysconf("SC_PAGE_SIZE") if os.path.exists(statm) else 0,
    }

gc.disable()
use(10), reading(), reading()
before = reading()
use(250)
print(json.dumps({name: value - before[name] for name, value in reading().items()}))
"""


@pytest.mark.slow
def test_a_thousand_captures_leak_nothing():
    result = run_python("-Wignore", "-c", PROGRAM)
    assert result.returncode == 0, result.stderr
    gained = json.loads(result.stdout)
    # Each bound is under one allocation of its kind for each of the 250 rounds.
    assert gained["garbage"] == 0
    assert gained["references"] < 20
    assert gained["blocks"] < 100
    assert gained["malloc"] < 250 * 32
    assert gained["mapped"] < 250 * 4096 + (1 << 20)  # and one arena


def test_no_tensor_or_graph_outlives_its_last_reference():
    torch = pytest.importorskip("torch")
    weight = torch.ones(64, 64, requires_grad=True)
    hidden = (weight @ weight).exp()
    loss, view = hidden.sum(), hidden[:2]
    loss.backward(retain_graph=True)
    watched = [weakref.ref(tensor) for tensor in (weight, weight.grad, hidden, loss, view)]
    storage = torch.multiprocessing.reductions.StorageWeakRef(hidden.untyped_storage())
    gc.disable()
    try:
        report = letgo.analyze(capture := letgo.capture())
        del weight, hidden, loss, view
        assert [alive() for alive in watched] == [None] * 5, (capture, report)
        assert storage.expired()
    finally:
        gc.enable()
