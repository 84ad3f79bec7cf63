"""A gradient hook with a mask is added to a parameter in each step. fixed() removes it."""

import os

import torch

DEVICE = os.environ.get("CASE_DEVICE", "cpu")
EXPECT = {
    "kind": "growth",
    "bytes_per_call": 4194304,
    "bytes_held": 0,
    "freed_by_gc": False,
    "through": "tensor hook on parameter",
}
WEIGHT = torch.ones(1024, device=DEVICE, requires_grad=True)


def leaky():
    mask = torch.ones(1024, 1024, device=DEVICE)
    WEIGHT.register_hook(lambda grad: grad * mask[0])  # <- culprit
    WEIGHT.sum().backward()


def fixed():
    mask = torch.ones(1024, 1024, device=DEVICE)
    with WEIGHT.register_hook(lambda grad: grad * mask[0]):
        WEIGHT.sum().backward()
