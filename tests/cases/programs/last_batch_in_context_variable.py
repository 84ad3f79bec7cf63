"""A ContextVar is set and not reset. fixed() resets it."""

import contextvars
import os

import torch

DEVICE = os.environ.get("CASE_DEVICE", "cpu")
EXPECT = {
    "kind": "retained",
    "bytes_per_call": 0,
    "bytes_held": 4194304,
    "freed_by_gc": False,
    "through": "last batch in context variable",
}
CURRENT = contextvars.ContextVar("current")


def leaky():
    CURRENT.set(torch.ones(1024, 1024, device=DEVICE))  # <- culprit


def fixed():
    CURRENT.reset(CURRENT.set(torch.ones(1024, 1024, device=DEVICE)))
