"""An instance wraps its own bound method in an lru_cache. fixed() does not."""

import functools
import os

import torch

DEVICE = os.environ.get("CASE_DEVICE", "cpu")
EXPECT = {
    "kind": "cycle",
    "bytes_per_call": 4194304,
    "bytes_held": 0,
    "freed_by_gc": True,
    "through": "instance method cache",
}


class Table:
    def __init__(self, cached):
        self.data = torch.ones(1024, 1024, device=DEVICE)
        if cached:
            self.lookup = functools.lru_cache(maxsize=8)(self.lookup)  # <- culprit

    def lookup(self, row):
        return row


def leaky():
    Table(True).lookup(1)


def fixed():
    Table(False).lookup(1)
