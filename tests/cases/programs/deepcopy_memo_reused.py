"""One memo is given to every deepcopy, and keeps each original and its copy. fixed() uses a new one."""

import copy
import os

import torch

DEVICE = os.environ.get("CASE_DEVICE", "cpu")
EXPECT = {
    "kind": "growth",
    "bytes_per_call": 8388608,
    "bytes_held": 0,
    "freed_by_gc": False,
    "through": "deepcopy memo reused",
}
MEMO = {}


def leaky():
    copy.deepcopy({"weights": torch.ones(1024, 1024, device=DEVICE)}, MEMO)  # <- culprit


def fixed():
    copy.deepcopy({"weights": torch.ones(1024, 1024, device=DEVICE)}, {})
