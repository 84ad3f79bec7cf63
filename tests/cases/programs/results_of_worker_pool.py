"""Not a leak: a pool's workers drop each result."""

import concurrent.futures
import os

import torch

DEVICE = os.environ.get("CASE_DEVICE", "cpu")
EXPECT = {
    "kind": "clean",
    "bytes_per_call": 0,
    "bytes_held": 0,
    "freed_by_gc": False,
    "through": "results of worker pool",
}

POOL = concurrent.futures.ThreadPoolExecutor(4)


def steady():
    sum(POOL.map(lambda _: float(torch.ones(1024, 1024, device=DEVICE).sum()), range(4)))
