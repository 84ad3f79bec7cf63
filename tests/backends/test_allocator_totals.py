import pytest
from support import MIB, errors_of

import letgo
from letgo._model.capture import Capture, Counter
from letgo._model.graph import Graph


def series(host_per_call, device_per_call):
    """Captures in which the allocators' totals rise, and no object explains it."""
    for step in 1, 49, 109, 186:
        host, device = step * host_per_call, step * device_per_call
        counters = Counter("malloc", "cpu", host, host, host), Counter("jax", "cuda:0", device, device, device)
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
