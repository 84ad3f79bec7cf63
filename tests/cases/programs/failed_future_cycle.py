"""A future's exception passes through the frame that holds the future. fixed() drops the future."""

import concurrent.futures
import contextlib
import os

import torch

DEVICE = os.environ.get("CASE_DEVICE", "cpu")
EXPECT = {
    "kind": "cycle",
    "bytes_per_call": 4194304,
    "bytes_held": 0,
    "freed_by_gc": True,
    "through": "failed future cycle",
}


def failed():
    future = concurrent.futures.Future()
    future.set_exception(ValueError())  # <- culprit
    return future


def leaky():
    batch = torch.ones(1024, 1024, device=DEVICE)
    future = failed()  # <- culprit
    with contextlib.suppress(ValueError):
        future.result()  # <- culprit


def fixed():
    batch = torch.ones(1024, 1024, device=DEVICE)
    with contextlib.suppress(ValueError):
        failed().result()
