"""Not a leak: a cache evicts its oldest entry once it has 500."""

import collections
import itertools
import os

import torch

DEVICE = os.environ.get("CASE_DEVICE", "cpu")
EXPECT = {
    "kind": "clean",
    "bytes_per_call": 0,
    "bytes_held": 0,
    "freed_by_gc": False,
    "through": "cache bounded by hand",
}
CACHE = collections.OrderedDict()
KEYS = itertools.count()


def steady():
    CACHE[next(KEYS)] = torch.ones(16, 1024, device=DEVICE)
    if len(CACHE) > 500:
        CACHE.popitem(last=False)
