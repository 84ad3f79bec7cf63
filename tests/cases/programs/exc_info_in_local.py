"""sys.exc_info() is unpacked into locals. fixed() takes only the type."""

import os
import sys

import torch

DEVICE = os.environ.get("CASE_DEVICE", "cpu")
EXPECT = {
    "kind": "cycle",
    "bytes_per_call": 4194304,
    "bytes_held": 0,
    "freed_by_gc": True,
    "through": "exc info in local",
}


def probe():
    try:
        raise ImportError
    except ImportError:
        kind, value, trace = sys.exc_info()  # <- culprit
    return kind


def probe_type():
    try:
        raise ImportError
    except ImportError:
        return sys.exc_info()[0]


def leaky():
    batch = torch.ones(1024, 1024, device=DEVICE)
    probe()


def fixed():
    batch = torch.ones(1024, 1024, device=DEVICE)
    probe_type()
