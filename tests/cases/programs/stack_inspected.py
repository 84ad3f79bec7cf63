"""The result of inspect.stack() is kept in a local, and its first entry is that frame. fixed() keeps only a name."""

import inspect
import os
import sys

import torch

DEVICE = os.environ.get("CASE_DEVICE", "cpu")
EXPECT = {
    "kind": "cycle",
    "bytes_per_call": 4194304,
    "bytes_held": 0,
    "freed_by_gc": True,
    "through": "stack inspected",
}


def caller_name():
    frames = inspect.stack(0)  # <- culprit
    return frames[1].function


def caller_name_inline():
    return sys._getframe(1).f_code.co_name


def leaky():
    scores = torch.ones(1024, 1024, device=DEVICE)
    return caller_name() and scores.dim() and None


def fixed():
    scores = torch.ones(1024, 1024, device=DEVICE)
    return caller_name_inline() and scores.dim() and None
