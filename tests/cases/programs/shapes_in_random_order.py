"""Not a leak: one workspace for each of 40 shapes, which come in random order."""

import os
import random

import torch

DEVICE = os.environ.get("CASE_DEVICE", "cpu")
EXPECT = {
    "kind": "clean",
    "bytes_per_call": 0,
    "bytes_held": 0,
    "freed_by_gc": False,
    "through": "shapes in random order",
}

CHOOSE = random.Random(0).randrange
WORKSPACES = {}


def steady():
    rows = CHOOSE(1, 41) * 16
    if rows not in WORKSPACES:
        WORKSPACES[rows] = torch.empty(rows, 1024, device=DEVICE)
