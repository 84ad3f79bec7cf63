"""A generator holds its last batch while it waits. fixed() yields without naming it."""

import os

import torch

DEVICE = os.environ.get("CASE_DEVICE", "cpu")
EXPECT = {
    "kind": "retained",
    "bytes_per_call": 0,
    "bytes_held": 4194304,
    "freed_by_gc": False,
    "through": "loader keeps last batch",
}


def named():
    while True:
        batch = torch.ones(1024, 1024, device=DEVICE)  # <- culprit
        yield batch  # <- culprit


def unnamed():
    while True:
        yield torch.ones(1024, 1024, device=DEVICE)


NAMED, UNNAMED = named(), unnamed()


def leaky():
    next(NAMED)


def fixed():
    next(UNNAMED)
