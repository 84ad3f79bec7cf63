"""Caught exceptions are kept with their tracebacks. fixed() keeps their text."""

import os

import torch

DEVICE = os.environ.get("CASE_DEVICE", "cpu")
EXPECT = {
    "kind": "growth",
    "bytes_per_call": 4194304,
    "bytes_held": 0,
    "freed_by_gc": False,
    "through": "errors collected",
}
FAILURES = []


def attempt():
    scores = torch.ones(1024, 1024, device=DEVICE)
    raise ValueError(f"bad shape {scores.shape}")


def leaky():
    try:
        attempt()
    except ValueError as error:
        FAILURES.append(error)  # <- culprit


def fixed():
    try:
        attempt()
    except ValueError as error:
        FAILURES.append(str(error))
