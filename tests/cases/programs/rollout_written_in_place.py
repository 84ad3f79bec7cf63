"""Values with graphs are written into a preallocated tensor. fixed() detaches them."""

import itertools
import os

import torch

DEVICE = os.environ.get("CASE_DEVICE", "cpu")
EXPECT = {
    "kind": "growth",
    "bytes_per_call": 4194304,
    "bytes_held": 0,
    "freed_by_gc": False,
    "through": "rollout written in place",
}
BIAS = torch.zeros(1024, device=DEVICE, requires_grad=True)
VALUES = torch.zeros(8, device=DEVICE)
STEPS = itertools.count()


def leaky():
    value = torch.tanh(torch.ones(1024, 1024, device=DEVICE) + BIAS).mean()
    VALUES[next(STEPS) % 8] = value  # <- culprit


def fixed():
    value = torch.tanh(torch.ones(1024, 1024, device=DEVICE) + BIAS).mean()
    VALUES[next(STEPS) % 8] = value.detach()
