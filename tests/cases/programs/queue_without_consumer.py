"""Results are put in a queue that nobody reads. fixed() takes each one out."""

import os
import queue

import torch

DEVICE = os.environ.get("CASE_DEVICE", "cpu")
EXPECT = {
    "kind": "growth",
    "bytes_per_call": 4194304,
    "bytes_held": 0,
    "freed_by_gc": False,
    "through": "queue without consumer",
}
RESULTS = queue.SimpleQueue()


def leaky():
    RESULTS.put((0, torch.ones(1024, 1024, device=DEVICE)))  # <- culprit


def fixed():
    RESULTS.put((0, torch.ones(1024, 1024, device=DEVICE)))
    RESULTS.get()
