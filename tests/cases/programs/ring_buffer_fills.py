"""Not a leak: a ring of 128 slots fills, and is then overwritten."""

import itertools
import os

import torch

DEVICE = os.environ.get("CASE_DEVICE", "cpu")
EXPECT = {"kind": "clean", "bytes_per_call": 0, "bytes_held": 0, "freed_by_gc": False, "through": "ring buffer fills"}
RING = [None] * 128
STEPS = itertools.count()


def steady():
    RING[next(STEPS) % 128] = torch.ones(1024, 1024, device=DEVICE)
