"""A dict makes itself its own __dict__. fixed() uses a namespace."""

import os
import types

import torch

DEVICE = os.environ.get("CASE_DEVICE", "cpu")
EXPECT = {
    "kind": "cycle",
    "bytes_per_call": 4194304,
    "bytes_held": 0,
    "freed_by_gc": True,
    "through": "attribute dict is itself",
}


class Batch(dict):
    def __init__(self, **items):
        super().__init__(**items)
        self.__dict__ = self  # <- culprit


def leaky():
    Batch(pixels=torch.ones(1024, 1024, device=DEVICE)).pixels.sum()


def fixed():
    types.SimpleNamespace(pixels=torch.ones(1024, 1024, device=DEVICE)).pixels.sum()
