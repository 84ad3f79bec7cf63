"""A thread-local keeps the current batch after its step. fixed() clears it."""

import os
import threading

import torch

DEVICE = os.environ.get("CASE_DEVICE", "cpu")
EXPECT = {
    "kind": "retained",
    "bytes_per_call": 0,
    "bytes_held": 4194304,
    "freed_by_gc": False,
    "through": "last batch in thread local",
}
STATE = threading.local()


def leaky():
    STATE.batch = torch.ones(1024, 1024, device=DEVICE)  # <- culprit


def fixed():
    STATE.batch = torch.ones(1024, 1024, device=DEVICE)
    STATE.batch = None
