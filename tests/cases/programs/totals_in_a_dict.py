"""Running totals in a dict keep each loss's graph. fixed() adds numbers."""

import collections
import os

import torch

DEVICE = os.environ.get("CASE_DEVICE", "cpu")
EXPECT = {
    "kind": "growth",
    "bytes_per_call": 4194304,
    "bytes_held": 0,
    "freed_by_gc": False,
    "through": "totals in a dict",
}
BIAS = torch.zeros(1024, device=DEVICE, requires_grad=True)
TOTALS = collections.defaultdict(float)


def update(name, value):
    TOTALS[name] += value  # <- culprit


def leaky():
    update("loss", torch.tanh(torch.ones(1024, 1024, device=DEVICE) + BIAS).mean())  # <- culprit


def fixed():
    update("loss", torch.tanh(torch.ones(1024, 1024, device=DEVICE) + BIAS).mean().item())
