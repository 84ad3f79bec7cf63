"""A shell saves the last error for post-mortem debugging, and its frames keep the failed batch.
fixed() keeps the formatted text instead."""

import os
import sys
import traceback

import torch

DEVICE = os.environ.get("CASE_DEVICE", "cpu")
EXPECT = {
    "kind": "retained",
    "bytes_per_call": 0,
    "bytes_held": 4194304,
    "freed_by_gc": False,
    "through": "sys.last_traceback, frame local",
}
LAST_ERROR = {}


def train_step():
    batch = torch.ones(1024, 1024, device=DEVICE)
    raise MemoryError(f"no room for the activations of {len(batch)} samples")


def leaky():
    try:
        train_step()
    except MemoryError:
        sys.last_type, sys.last_value, sys.last_traceback = sys.exc_info()  # <- culprit


def fixed():
    try:
        train_step()
    except MemoryError as error:
        LAST_ERROR["text"] = traceback.format_exception_only(error)
