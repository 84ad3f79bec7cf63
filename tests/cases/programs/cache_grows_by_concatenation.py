"""One tensor gets longer with each call. fixed() keeps a window of it."""

import os

import torch

DEVICE = os.environ.get("CASE_DEVICE", "cpu")
EXPECT = {
    "kind": "growth",
    "bytes_per_call": 131072,
    "bytes_held": 0,
    "freed_by_gc": False,
    "through": "cache grows by concatenation",
}


class Cache:
    keys = torch.zeros(0, 1024, device=DEVICE)


CACHE = Cache()


def leaky():
    fresh = torch.ones(32, 1024, device=DEVICE)
    CACHE.keys = torch.cat([CACHE.keys, fresh])  # <- culprit


def fixed():
    fresh = torch.ones(32, 1024, device=DEVICE)
    CACHE.keys = torch.cat([CACHE.keys, fresh])[-64:].clone()
