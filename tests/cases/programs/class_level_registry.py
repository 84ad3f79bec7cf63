"""A class keeps all its instances. fixed() keeps them weakly."""

import os
import weakref

import torch

DEVICE = os.environ.get("CASE_DEVICE", "cpu")
EXPECT = {
    "kind": "growth",
    "bytes_per_call": 4194304,
    "bytes_held": 0,
    "freed_by_gc": False,
    "through": "class level registry",
}


class Buffer:
    instances = []

    def __init__(self):
        self.data = torch.ones(1024, 1024, device=DEVICE)
        type(self).instances.append(self)  # <- culprit


class WeakBuffer:
    instances = weakref.WeakSet()

    def __init__(self):
        self.data = torch.ones(1024, 1024, device=DEVICE)
        self.instances.add(self)


def leaky():
    Buffer()


def fixed():
    WeakBuffer()
