"""Per-layer totals in a list keep each graph. fixed() detaches."""

import os

import torch

DEVICE = os.environ.get("CASE_DEVICE", "cpu")
EXPECT = {
    "kind": "growth",
    "bytes_per_call": 4194304,
    "bytes_held": 0,
    "freed_by_gc": False,
    "through": "totals by index",
}
BIAS = torch.zeros(1024, device=DEVICE, requires_grad=True)
TOTALS = [0.0, 0.0]


def leaky():
    value = torch.tanh(torch.ones(1024, 1024, device=DEVICE) + BIAS).mean()
    TOTALS[1] = TOTALS[1] + value  # <- culprit


def fixed():
    value = torch.tanh(torch.ones(1024, 1024, device=DEVICE) + BIAS).mean()
    TOTALS[1] = TOTALS[1] + value.detach()
