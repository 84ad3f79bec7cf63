"""A gradient hook refers to the tensor that it is on. fixed() gives it only the shape."""

import os

import torch

DEVICE = os.environ.get("CASE_DEVICE", "cpu")
EXPECT = {
    "kind": "cycle",
    "bytes_per_call": 4194304,
    "bytes_held": 0,
    "freed_by_gc": True,
    "through": "tensor hook closes over tensor",
}


def leaky():
    weight = torch.ones(1024, 1024, device=DEVICE).requires_grad_()
    weight.register_hook(lambda grad: grad.view(weight.shape))  # <- culprit


def fixed():
    weight = torch.ones(1024, 1024, device=DEVICE).requires_grad_()
    shape = weight.shape
    weight.register_hook(lambda grad: grad.view(shape))
