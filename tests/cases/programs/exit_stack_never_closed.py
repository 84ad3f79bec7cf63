"""Callbacks pile up on an ExitStack that lives as long as the server. fixed() closes it."""

import contextlib
import os

import torch

DEVICE = os.environ.get("CASE_DEVICE", "cpu")
EXPECT = {
    "kind": "growth",
    "bytes_per_call": 4194304,
    "bytes_held": 0,
    "freed_by_gc": False,
    "through": "exit stack never closed",
}
CLEANUP = contextlib.ExitStack()


@contextlib.contextmanager
def workspace():
    buffer = torch.ones(1024, 1024, device=DEVICE)
    yield buffer  # <- culprit


def leaky():
    CLEANUP.enter_context(workspace())  # <- culprit


def fixed():
    with CLEANUP:
        CLEANUP.enter_context(workspace())
