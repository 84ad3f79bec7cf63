"""Every tenth call keeps a copy of the weights. fixed() keeps only the latest."""

import itertools
import os

import torch

DEVICE = os.environ.get("CASE_DEVICE", "cpu")
EXPECT = {
    "kind": "growth",
    "bytes_per_call": 419430,
    "bytes_held": 0,
    "freed_by_gc": False,
    "through": "every tenth checkpoint",
}
WEIGHTS = torch.ones(1024, 1024, device=DEVICE)
STEPS = itertools.count(1)
SAVED = {}


def leaky():
    step = next(STEPS)
    if step % 10 == 0:
        SAVED[step] = WEIGHTS.clone()  # <- culprit


def fixed():
    if next(STEPS) % 10 == 0:
        SAVED["latest"] = WEIGHTS.clone()
