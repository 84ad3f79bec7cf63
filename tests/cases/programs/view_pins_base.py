"""A one-element slice is kept for each step, and it keeps the whole storage it was cut from.
fixed() clones the slice."""

import os

import torch

DEVICE = os.environ.get("CASE_DEVICE", "cpu")
EXPECT = {
    "kind": "growth",
    "bytes_per_call": 4194304,
    "bytes_held": 0,
    "freed_by_gc": False,
    "through": "small view of a large storage",
}
LAST_LOGITS = []
LAST_LOGITS_FIXED = []


def decode_step():
    return torch.ones(1024, 1024, device=DEVICE)


def leaky():
    logits = decode_step()
    LAST_LOGITS.append(logits[-1, :1])  # <- culprit


def fixed():
    logits = decode_step()
    LAST_LOGITS_FIXED.append(logits[-1, :1].clone())
