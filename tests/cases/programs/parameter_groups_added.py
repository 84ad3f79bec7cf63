"""Each adapter is added to one optimizer. fixed() gives each its own."""

import os

import torch

DEVICE = os.environ.get("CASE_DEVICE", "cpu")
EXPECT = {
    "kind": "growth",
    "bytes_per_call": 4194304,
    "bytes_held": 0,
    "freed_by_gc": False,
    "through": "parameter groups added",
}
OPTIMIZER = torch.optim.SGD([torch.zeros(1, requires_grad=True)], lr=0.1)


def leaky():
    adapter = torch.ones(1024, 1024, device=DEVICE).requires_grad_()
    OPTIMIZER.add_param_group({"params": [adapter]})  # <- culprit


def fixed():
    adapter = torch.ones(1024, 1024, device=DEVICE).requires_grad_()
    torch.optim.SGD([adapter], lr=0.1)
