"""A prefetcher keeps every future it submitted, and a finished future holds its result.
fixed() forgets a future once its result has been taken."""

import os
from concurrent.futures import ThreadPoolExecutor

import torch

DEVICE = os.environ.get("CASE_DEVICE", "cpu")
EXPECT = {
    "kind": "growth",
    "bytes_per_call": 4194304,
    "bytes_held": 0,
    "freed_by_gc": False,
    "through": "list of futures, Future._result",
}


def load_shard():
    return torch.ones(1024, 1024, device=DEVICE)


class Prefetcher:
    def __init__(self):
        self.pool = ThreadPoolExecutor(max_workers=1)
        self.futures = []

    def prefetch(self):
        self.futures.append(self.pool.submit(load_shard))  # <- culprit

    def latest(self):
        return self.futures[-1].result()

    def take(self):
        return self.futures.pop().result()


PREFETCHER, PREFETCHER_FIXED = Prefetcher(), Prefetcher()


def leaky():
    PREFETCHER.prefetch()
    PREFETCHER.latest().mean()


def fixed():
    PREFETCHER_FIXED.prefetch()
    PREFETCHER_FIXED.take().mean()
