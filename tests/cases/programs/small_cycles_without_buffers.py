"""Not a leak: each call makes cycles, which hold no buffer."""

import os

import torch

DEVICE = os.environ.get("CASE_DEVICE", "cpu")
EXPECT = {
    "kind": "clean",
    "bytes_per_call": 0,
    "bytes_held": 0,
    "freed_by_gc": False,
    "through": "small cycles without buffers",
}


def steady():
    batch = torch.ones(1024, 1024, device=DEVICE)
    node = {"shape": tuple(batch.shape)}
    node["self"] = node
