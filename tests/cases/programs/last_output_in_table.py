"""A hook-like table keeps the latest activation of a layer. fixed() keeps its mean."""

import os

import torch

DEVICE = os.environ.get("CASE_DEVICE", "cpu")
EXPECT = {
    "kind": "retained",
    "bytes_per_call": 0,
    "bytes_held": 4194304,
    "freed_by_gc": False,
    "through": "last output in table",
}
LATEST = {}


def leaky():
    output = torch.ones(1024, 1024, device=DEVICE)
    LATEST["encoder"] = output  # <- culprit


def fixed():
    output = torch.ones(1024, 1024, device=DEVICE)
    LATEST["encoder"] = output.mean().item()
