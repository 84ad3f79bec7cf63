"""backward(create_graph=True) ties a parameter to its gradient through C++. fixed() uses autograd.grad."""

import os
import warnings

import torch

DEVICE = os.environ.get("CASE_DEVICE", "cpu")
EXPECT = {
    "kind": "cycle",
    "bytes_per_call": 4194304,
    "bytes_held": 0,
    "freed_by_gc": False,
    "through": "gradient with its graph",
}


def leaky():
    weight = torch.ones(512, 1024, device=DEVICE, requires_grad=True)
    with warnings.catch_warnings(action="ignore"):
        (weight**2).sum().backward(create_graph=True)  # <- culprit


def fixed():
    weight = torch.ones(512, 1024, device=DEVICE, requires_grad=True)
    torch.autograd.grad((weight**2).sum(), weight, create_graph=True)
