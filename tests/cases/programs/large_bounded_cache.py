"""A cache of masks fills for 128 calls, the default size of lru_cache, and then stays level.
It grows for longer than a short check runs, but it is bounded by design."""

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
    "through": "lru_cache with its default maxsize",
}
WINDOWS = itertools.count(1)


@functools.lru_cache
def attention_mask(window):
    return torch.ones(256, 256, device=DEVICE).triu(-window)


def steady():
    attention_mask(next(WINDOWS)).sum()
