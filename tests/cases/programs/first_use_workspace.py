"""Not a leak: a workspace is allocated on first use and reused by every later call."""

import os

import torch

DEVICE = os.environ.get("CASE_DEVICE", "cpu")
EXPECT = {
    "kind": "clean",
    "bytes_per_call": 0,
    "bytes_held": 0,
    "freed_by_gc": False,
    "through": "workspace allocated once",
}
WORKSPACES = {}


def workspace_for(device):
    if device not in WORKSPACES:
        WORKSPACES[device] = torch.empty(1024, 1024, device=device)
    return WORKSPACES[device]


def squared_norm(matrix):
    return torch.mul(matrix, matrix, out=workspace_for(matrix.device)).sum()


def steady():
    squared_norm(torch.ones(1024, 1024, device=DEVICE))
