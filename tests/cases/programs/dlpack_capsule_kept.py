"""A DLPack capsule is kept and never consumed. fixed() drops it."""

import os

import torch

DEVICE = os.environ.get("CASE_DEVICE", "cpu")
EXPECT = {
    "kind": "growth|unknown_holder",
    "bytes_per_call": 4194304,
    "bytes_held": 0,
    "freed_by_gc": False,
    "through": "dlpack capsule kept",
}
EXPORTS = []


def leaky():
    EXPORTS.append(torch.utils.dlpack.to_dlpack(torch.ones(1024, 1024, device=DEVICE)))  # <- culprit


def fixed():
    torch.utils.dlpack.to_dlpack(torch.ones(1024, 1024, device=DEVICE))
