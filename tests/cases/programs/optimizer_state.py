"""Not a leak: Adam allocates its two moment buffers on the first step and then reuses them."""

import os

import torch

DEVICE = os.environ.get("CASE_DEVICE", "cpu")
EXPECT = {"kind": "clean", "bytes_per_call": 0, "bytes_held": 0, "freed_by_gc": False, "through": "Adam moment buffers"}
MODEL = torch.nn.Linear(1024, 1024, bias=False, device=DEVICE)
OPTIMIZER = torch.optim.Adam(MODEL.parameters(), lr=1e-4)


def next_batch():
    return torch.randn(4, 1024, device=DEVICE), torch.zeros(4, 1024, device=DEVICE)


def steady():
    inputs, targets = next_batch()
    OPTIMIZER.zero_grad()
    torch.nn.functional.mse_loss(MODEL(inputs), targets).backward()
    OPTIMIZER.step()
