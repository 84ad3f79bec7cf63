"""One stored exception is raised again and again, and each raise adds frames to its traceback.
fixed() raises a new exception each time."""

import os

import torch

DEVICE = os.environ.get("CASE_DEVICE", "cpu")
EXPECT = {
    "kind": "growth",
    "bytes_per_call": 4194304,
    "bytes_held": 0,
    "freed_by_gc": False,
    "through": "stored exception, traceback, frame",
}
LOAD_ERROR = ImportError("the fused attention extension is not built")
LOAD_MESSAGE = "the fused attention extension is not built"


def fused_attention(scores):
    raise LOAD_ERROR  # <- culprit


def fused_attention_fresh_error(scores):
    raise ImportError(LOAD_MESSAGE)


def attend(kernel, scores):
    try:
        return kernel(scores)
    except ImportError:
        return scores[0].softmax(dim=-1)


def leaky():
    attend(fused_attention, torch.ones(1024, 1024, device=DEVICE))


def fixed():
    attend(fused_attention_fresh_error, torch.ones(1024, 1024, device=DEVICE))
