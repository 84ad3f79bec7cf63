"""Two inner functions call each other. fixed() has one that calls neither."""

import os

import torch

DEVICE = os.environ.get("CASE_DEVICE", "cpu")
EXPECT = {
    "kind": "cycle",
    "bytes_per_call": 4194304,
    "bytes_held": 0,
    "freed_by_gc": True,
    "through": "mutual inner functions",
}


def leaky():
    table = torch.ones(1024, 1024, device=DEVICE)

    def even(n):  # <- culprit
        return table if n == 0 else odd(n - 1)

    def odd(n):  # <- culprit
        return even(n - 1)

    even(2)


def fixed():
    table = torch.ones(1024, 1024, device=DEVICE)

    def even(n):
        return table

    even(2)
