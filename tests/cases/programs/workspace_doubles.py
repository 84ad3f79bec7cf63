"""Not a leak: a workspace is replaced by a larger one until it fits the longest input."""

import itertools
import os

import torch

DEVICE = os.environ.get("CASE_DEVICE", "cpu")
EXPECT = {"kind": "clean", "bytes_per_call": 0, "bytes_held": 0, "freed_by_gc": False, "through": "workspace doubles"}
LENGTHS = itertools.cycle(range(1, 100))
WORKSPACE = [torch.empty(0, device=DEVICE)]


def steady():
    needed = next(LENGTHS) * 10_000
    if WORKSPACE[0].numel() < needed:
        WORKSPACE[0] = torch.empty(needed, device=DEVICE)
