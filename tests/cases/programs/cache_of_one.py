"""An lru_cache of one entry keeps its last argument. fixed() is keyed on a shape."""

import functools
import os

import torch

DEVICE = os.environ.get("CASE_DEVICE", "cpu")
EXPECT = {
    "kind": "retained",
    "bytes_per_call": 0,
    "bytes_held": 4194304,
    "freed_by_gc": False,
    "through": "cache of one",
}


@functools.lru_cache(maxsize=1)  # <- culprit
def plan(key):
    return 1


def leaky():
    plan(torch.ones(1024, 1024, device=DEVICE))  # <- culprit


def fixed():
    plan(torch.ones(1024, 1024, device=DEVICE).shape)
