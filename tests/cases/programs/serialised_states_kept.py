"""Each call keeps the weights as bytes. fixed() keeps their length."""

import os

import torch

DEVICE = os.environ.get("CASE_DEVICE", "cpu")
EXPECT = {
    "kind": "growth",
    "bytes_per_call": 4194304,
    "bytes_held": 0,
    "freed_by_gc": False,
    "through": "serialised states kept",
}
BLOBS = []


def serialise():
    return torch.ones(1024, 1024, device=DEVICE).cpu().numpy().tobytes()


def leaky():
    BLOBS.append(serialise())  # <- culprit


def fixed():
    BLOBS.append(len(serialise()))
