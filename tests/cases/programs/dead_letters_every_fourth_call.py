"""Every fourth call leaves a failed request in a dead-letter queue. fixed() empties it."""

import itertools
import os
import queue

import torch

DEVICE = os.environ.get("CASE_DEVICE", "cpu")
EXPECT = {
    "kind": "growth",
    "bytes_per_call": 4194304,
    "bytes_held": 0,
    "freed_by_gc": False,
    "through": "queue of dead letters",
}
DEAD = queue.Queue()
STEPS = itertools.count()


def leaky():
    if next(STEPS) % 4 == 3:
        DEAD.put(torch.ones(4096, 1024, device=DEVICE))  # <- culprit


def fixed():
    if next(STEPS) % 4 == 3:
        DEAD.put(torch.ones(4096, 1024, device=DEVICE))
        DEAD.get()
