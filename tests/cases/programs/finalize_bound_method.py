"""weakref.finalize is given a bound method of the object it watches, so that object never dies.
fixed() passes a callback that does not refer to the object."""

import os
import weakref

import torch

DEVICE = os.environ.get("CASE_DEVICE", "cpu")
EXPECT = {
    "kind": "growth",
    "bytes_per_call": 4194304,
    "bytes_held": 0,
    "freed_by_gc": False,
    "through": "finalize registry, bound method",
}


class StagingBuffer:
    def __init__(self):
        self.data = torch.ones(1024, 1024, device=DEVICE)
        self.pending_copies = []
        weakref.finalize(self, self.close)  # <- culprit

    def close(self):
        self.pending_copies.clear()


class DetachedStagingBuffer:
    def __init__(self):
        self.data = torch.ones(1024, 1024, device=DEVICE)
        self.pending_copies = []
        weakref.finalize(self, self.pending_copies.clear)


def leaky():
    StagingBuffer().data.zero_()


def fixed():
    DetachedStagingBuffer().data.zero_()
