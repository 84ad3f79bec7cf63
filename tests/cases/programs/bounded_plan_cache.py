"""Not a leak: every call asks for a new plan, but the cache keeps only the latest eight."""

import functools
import itertools
import os

import torch

DEVICE = os.environ.get("CASE_DEVICE", "cpu")
EXPECT = {
    "kind": "clean",
    "bytes_per_call": 0,
    "bytes_held": 0,
    "freed_by_gc": False,
    "through": "lru_cache with maxsize 8",
}
SIGNAL_LENGTHS = itertools.count(1)


class FftPlan:
    def __init__(self, length):
        self.length = length
        self.twiddles = torch.ones(1024, 1024, device=DEVICE)


@functools.lru_cache(maxsize=8)
def plan_for(length):
    return FftPlan(length)


def steady():
    plan_for(next(SIGNAL_LENGTHS)).twiddles.sum()
