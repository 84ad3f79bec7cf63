"""A retry loop keeps its errors in a local list. fixed() keeps their text."""

import os

import torch

DEVICE = os.environ.get("CASE_DEVICE", "cpu")
EXPECT = {
    "kind": "cycle",
    "bytes_per_call": 4194304,
    "bytes_held": 0,
    "freed_by_gc": True,
    "through": "retry keeps last error",
}


def run(batch):
    raise TimeoutError


def retry(batch, keep):
    errors = []
    for _ in range(3):
        try:
            return run(batch)
        except TimeoutError as error:
            errors.append(keep(error))  # <- culprit


def leaky():
    retry(torch.ones(1024, 1024, device=DEVICE), lambda error: error)


def fixed():
    retry(torch.ones(1024, 1024, device=DEVICE), str)
