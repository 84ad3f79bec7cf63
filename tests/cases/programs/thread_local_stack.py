"""A per-thread stack is pushed and, on an error, not popped. fixed() pops in a finally block."""

import contextlib
import os
import threading

import torch

DEVICE = os.environ.get("CASE_DEVICE", "cpu")
EXPECT = {
    "kind": "growth",
    "bytes_per_call": 4194304,
    "bytes_held": 0,
    "freed_by_gc": False,
    "through": "thread local stack",
}
LOCAL = threading.local()
LOCAL.stack = []


def launch():
    raise ValueError("unsupported")


def leaky():
    with contextlib.suppress(ValueError):
        LOCAL.stack.append(torch.ones(1024, 1024, device=DEVICE))  # <- culprit
        launch()
        LOCAL.stack.pop()


def fixed():
    with contextlib.suppress(ValueError):
        LOCAL.stack.append(torch.ones(1024, 1024, device=DEVICE))
        try:
            launch()
        finally:
            LOCAL.stack.pop()
