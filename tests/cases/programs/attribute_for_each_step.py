"""A buffer is registered under a new name in each call. fixed() reuses one name."""

import itertools
import os

import torch

DEVICE = os.environ.get("CASE_DEVICE", "cpu")
EXPECT = {
    "kind": "growth",
    "bytes_per_call": 4194304,
    "bytes_held": 0,
    "freed_by_gc": False,
    "through": "attribute for each step",
}
MODEL = torch.nn.Module()
STEPS = itertools.count()


def leaky():
    MODEL.register_buffer(f"mask_{next(STEPS)}", torch.ones(1024, 1024, device=DEVICE))  # <- culprit


def fixed():
    MODEL.register_buffer("mask", torch.ones(1024, 1024, device=DEVICE))
