import pytest

from letgo._judge.oom import oom_cause
from letgo._model.shortage import Shortage

GIB, MIB = 1 << 30, 1 << 20
FULL = {"requested": 200 * MIB, "allocated": 78 * GIB, "reserved": 78 * GIB + 300 * MIB, "device_free": 10 * MIB}


@pytest.mark.parametrize(
    ("figures", "cause"),
    [
        ({}, "too_large"),
        ({"leaked": 40 * GIB}, "leak"),
        ({"leaked": 300 * MIB}, "too_large"),
        ({"leaked": 2 * GIB, "garbage": 30 * GIB}, "garbage"),
        ({"leaked": 40 * GIB, "requested": 200 * GIB}, "too_large"),
        ({"allocated": 50 * GIB}, "fragmentation"),
        ({"allocated": 70 * GIB, "leaked": 40 * GIB}, "leak"),
        ({"allocated": 70 * GIB, "leaked": 9 * GIB, "requested": 15 * GIB}, "leak"),
        ({"foreign": 700 * MIB}, "too_large"),
        ({"allocated": 9 * GIB, "reserved": 9 * GIB, "foreign": 70 * GIB}, "other_process"),
        ({"allocated": 9 * GIB, "reserved": 9 * GIB, "foreign": 30 * GIB, "device_free": 40 * GIB}, "too_large"),
        ({"allocated": GIB, "reserved": 2 * GIB, "requested": 2 * GIB, "device_free": 70 * GIB}, "too_large"),
        (
            {"allocated": GIB, "reserved": 2 * GIB, "requested": 2 * GIB, "device_free": 70 * GIB, "cap": 3 * GIB},
            "fragmentation",
        ),
        ({"device_free": None, "leaked": 40 * GIB}, "leak"),
    ],
)
def test_cause(figures, cause):
    assert oom_cause(Shortage(**{**FULL, **figures})) == cause
