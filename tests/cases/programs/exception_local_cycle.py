"""A caught exception is kept in a local, so its traceback and frame form a cycle; the frame's
f_back then pins the caller's tensor. fixed() keeps only the message."""

import os

import torch

DEVICE = os.environ.get("CASE_DEVICE", "cpu")
EXPECT = {
    "kind": "cycle",
    "bytes_per_call": 4194304,
    "bytes_held": 0,
    "freed_by_gc": True,
    "through": "exception, traceback, frame, f_back",
}


def load_fused_kernel(name):
    raise NotImplementedError(f"no fused kernel for {name}")


def pick_backend(name):
    try:
        return load_fused_kernel(name)
    except NotImplementedError as error:
        reason = error  # <- culprit
    return f"eager ({reason})"


def pick_backend_by_message(name):
    try:
        return load_fused_kernel(name)
    except NotImplementedError as error:
        reason = str(error)
    return f"eager ({reason})"


def leaky():
    scores = torch.ones(1024, 1024, device=DEVICE)
    if pick_backend("softmax").startswith("eager"):
        scores.softmax(dim=-1)


def fixed():
    scores = torch.ones(1024, 1024, device=DEVICE)
    if pick_backend_by_message("softmax").startswith("eager"):
        scores.softmax(dim=-1)
