"""Not a leak: predictions are gathered, and written out every 50 calls."""

import os

import torch

DEVICE = os.environ.get("CASE_DEVICE", "cpu")
EXPECT = {
    "kind": "clean",
    "bytes_per_call": 0,
    "bytes_held": 0,
    "freed_by_gc": False,
    "through": "buffer flushed now and then",
}
PENDING = []


def steady():
    PENDING.append(torch.ones(256, 1024, device=DEVICE))
    if len(PENDING) == 50:
        PENDING.clear()
