"""A tensor keeps a view of itself as an attribute. fixed() keeps it apart."""

import os

import torch

DEVICE = os.environ.get("CASE_DEVICE", "cpu")
EXPECT = {
    "kind": "cycle",
    "bytes_per_call": 4194304,
    "bytes_held": 0,
    "freed_by_gc": False,
    "through": "tensor attribute points at view",
}


def leaky():
    weight = torch.ones(1024, 1024, device=DEVICE)
    weight.transposed = weight.t()  # <- culprit


def fixed():
    weight = torch.ones(1024, 1024, device=DEVICE)
    weight.shape_transposed = weight.t().shape
