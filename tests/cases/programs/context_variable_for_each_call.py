"""A new ContextVar is set in each call, and the context keeps them all. fixed() resets it."""

import contextvars
import os

import torch

DEVICE = os.environ.get("CASE_DEVICE", "cpu")
EXPECT = {
    "kind": "growth",
    "bytes_per_call": 4194304,
    "bytes_held": 0,
    "freed_by_gc": False,
    "through": "context variable for each call",
}


def leaky():
    current = contextvars.ContextVar("current_batch")
    current.set(torch.ones(1024, 1024, device=DEVICE))  # <- culprit


def fixed():
    current = contextvars.ContextVar("current_batch")
    token = current.set(torch.ones(1024, 1024, device=DEVICE))
    current.reset(token)
