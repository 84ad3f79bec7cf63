"""A heap meant for the best three results is never trimmed. fixed() trims it."""

import heapq
import itertools
import os

import torch

DEVICE = os.environ.get("CASE_DEVICE", "cpu")
EXPECT = {
    "kind": "growth",
    "bytes_per_call": 4194304,
    "bytes_held": 0,
    "freed_by_gc": False,
    "through": "heap of best results",
}
BEST = []
SCORES = itertools.count()


def leaky():
    heapq.heappush(BEST, (next(SCORES), torch.ones(1024, 1024, device=DEVICE)))  # <- culprit


def fixed():
    heapq.heappush(BEST, (next(SCORES), torch.ones(1024, 1024, device=DEVICE)))
    if len(BEST) > 3:
        heapq.heappop(BEST)
