"""An autograd Function is defined in each call, over a tensor. fixed() uses none."""

import os

import torch

DEVICE = os.environ.get("CASE_DEVICE", "cpu")
EXPECT = {
    "kind": "cycle",
    "bytes_per_call": 4194304,
    "bytes_held": 0,
    "freed_by_gc": True,
    "through": "function made for each call",
}


def leaky():
    mask = torch.ones(1024, 1024, device=DEVICE)

    class Masked(torch.autograd.Function):  # <- culprit
        @staticmethod
        def forward(ctx, row):  # <- culprit
            return row * mask[0]  # <- culprit

    Masked.apply(torch.ones(1024, device=DEVICE))


def fixed():
    mask = torch.ones(1024, 1024, device=DEVICE)
    torch.ones(1024, device=DEVICE) * mask[0]
