"""An unbounded lru_cache on a method keeps every self it was called with.
fixed() caches the value on the instance."""

import functools
import os

import torch

DEVICE = os.environ.get("CASE_DEVICE", "cpu")
EXPECT = {
    "kind": "growth",
    "bytes_per_call": 4194304,
    "bytes_held": 0,
    "freed_by_gc": False,
    "through": "lru_cache key holds self",
}


class RotaryTable:
    def __init__(self):
        self.angles = torch.ones(1024, 1024, device=DEVICE)

    @functools.cache  # <- culprit
    def max_angle(self):
        return self.angles.max().item()


class SelfCachingRotaryTable:
    def __init__(self):
        self.angles = torch.ones(1024, 1024, device=DEVICE)

    @functools.cached_property
    def max_angle(self):
        return self.angles.max().item()


def leaky():
    assert RotaryTable().max_angle() == 1  # <- culprit


def fixed():
    assert SelfCachingRotaryTable().max_angle == 1
