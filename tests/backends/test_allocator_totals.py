import gc
from dataclasses import replace

import numpy
import pytest
import torch
from support import MIB, errors_of

import letgo
from letgo._model.capture import AllocatorTotals, Capture
from letgo._model.graph import Graph


def series(host_per_call, device_per_call):
    """Captures in which the allocators' totals rise, and no object explains it."""
    for step in 1, 49, 109, 186:
        host, device = step * host_per_call, step * device_per_call
        counters = (
            AllocatorTotals("malloc", "cpu", host, host, host),
            AllocatorTotals("jax", "cuda:0", device, device, device),
        )
        yield Capture(Graph(), counters=counters, step=step, time=step)


@pytest.mark.parametrize(
    ("host", "device", "found"),
    [
        (700, 0, []),
        (160 << 10, 0, [("cpu", 160 << 10)]),
        (160 << 10, 4 * MIB, [("cuda:0", 4 * MIB)]),  # the driver's own books on the device's memory
        (MIB, 4 * MIB, [("cuda:0", 4 * MIB), ("cpu", MIB)]),
    ],
)
def test_what_an_allocator_shows_beyond_the_heap_has_an_unknown_holder(host, device, found):
    errors = errors_of(letgo.analyze(*series(host, device)))
    assert [(finding.device, finding.bytes_per_call) for finding in errors] == found
    assert {finding.kind for finding in errors} <= {"unknown_holder"}


def test_a_shared_buffer_explains_the_total_of_the_allocator_that_lent_it():
    gc.collect()  # what other tests have left
    kept, captures = [], []
    for step in 1, 6, 12, 19:
        while len(kept) < step:
            array = numpy.ones(MIB, numpy.uint8)
            kept.append((array, torch.from_numpy(array)))
        capture = letgo.capture()
        # On the host only malloc keeps a total, so give NumPy one like that of a device's pool.
        total = AllocatorTotals("numpy", "cpu", *[step * MIB] * 3)
        captures.append(replace(capture, step=step, counters=(total,)))
    assert [finding.kind for finding in errors_of(letgo.analyze(*captures))] == ["growth"]
