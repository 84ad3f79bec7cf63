"""Each of four shards keeps its requests. fixed() removes them."""

import itertools
import os

import torch

DEVICE = os.environ.get("CASE_DEVICE", "cpu")
EXPECT = {
    "kind": "growth",
    "bytes_per_call": 4194304,
    "bytes_held": 0,
    "freed_by_gc": False,
    "through": "sessions in nested tables",
}


class Shard:
    def __init__(self):
        self.requests = set()


SHARDS = [Shard() for _ in range(4)]
TURNS = itertools.cycle(SHARDS)


def leaky():
    next(TURNS).requests.add(torch.ones(1024, 1024, device=DEVICE))  # <- culprit


def fixed():
    shard = next(TURNS)
    shard.requests.add(torch.ones(1024, 1024, device=DEVICE))
    shard.requests.clear()
