"""Gradients stay after the step. fixed() sets them to None."""

import os

import torch

DEVICE = os.environ.get("CASE_DEVICE", "cpu")
EXPECT = {
    "kind": "retained",
    "bytes_per_call": 0,
    "bytes_held": 4194304,
    "freed_by_gc": False,
    "through": "gradients left after step",
}
WEIGHT = torch.ones(1024, 1024, device=DEVICE).requires_grad_()


def leaky():
    (WEIGHT * 2).sum().backward()  # <- culprit


def fixed():
    (WEIGHT * 2).sum().backward()
    WEIGHT.grad = None
