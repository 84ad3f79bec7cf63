"""The value in a WeakKeyDictionary refers to its own key. fixed() stores plain data."""

import os
import weakref

import torch

DEVICE = os.environ.get("CASE_DEVICE", "cpu")
EXPECT = {
    "kind": "growth",
    "bytes_per_call": 4194304,
    "bytes_held": 0,
    "freed_by_gc": False,
    "through": "weak key held by value",
}
PLANS = weakref.WeakKeyDictionary()


class Batch:
    def __init__(self):
        self.pixels = torch.ones(1024, 1024, device=DEVICE)


def leaky():
    batch = Batch()
    PLANS[batch] = {"source": batch}  # <- culprit


def fixed():
    batch = Batch()
    PLANS[batch] = {"shape": batch.pixels.shape}
