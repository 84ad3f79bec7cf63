"""A weak reference's callback closes over the object that it watches. fixed() closes over its id."""

import os
import weakref

import torch

DEVICE = os.environ.get("CASE_DEVICE", "cpu")
EXPECT = {
    "kind": "growth",
    "bytes_per_call": 4194304,
    "bytes_held": 0,
    "freed_by_gc": False,
    "through": "weakref callback holds target",
}
WATCHES = {}


def leaky():
    tensor = torch.ones(1024, 1024, device=DEVICE)
    WATCHES[id(tensor)] = weakref.ref(tensor, lambda _: WATCHES.pop(id(tensor)))  # <- culprit


def fixed():
    tensor = torch.ones(1024, 1024, device=DEVICE)
    key = id(tensor)
    WATCHES[key] = weakref.ref(tensor, lambda _: WATCHES.pop(key))
