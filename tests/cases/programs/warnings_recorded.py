"""A recorded warning keeps its source object. fixed() gives no source."""

import os
import warnings

import torch

DEVICE = os.environ.get("CASE_DEVICE", "cpu")
EXPECT = {
    "kind": "growth",
    "bytes_per_call": 4194304,
    "bytes_held": 0,
    "freed_by_gc": False,
    "through": "warnings recorded",
}
CATCHER = warnings.catch_warnings(record=True)
RECORDS = CATCHER.__enter__()
warnings.simplefilter("always")


def leaky():
    warnings.warn("slow path", source=torch.ones(1024, 1024, device=DEVICE), stacklevel=1)  # <- culprit


def fixed():
    warnings.warn(f"slow path {torch.ones(1024, 1024, device=DEVICE).shape}", stacklevel=1)
