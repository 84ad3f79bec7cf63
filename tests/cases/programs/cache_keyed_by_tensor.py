"""A cache uses the tensor itself as its key; tensors hash by identity, so each one is kept.
fixed() keys on the shape and dtype."""

import os

import torch

DEVICE = os.environ.get("CASE_DEVICE", "cpu")
EXPECT = {"kind": "growth", "bytes_per_call": 4194304, "bytes_held": 0, "freed_by_gc": False, "through": "dict key"}
LAUNCH_CONFIGS = {}
LAUNCH_CONFIGS_FIXED = {}


def choose_config(tensor):
    return {"block": 256, "grid": -(-tensor.numel() // 256)}


def launch_config(tensor):
    if tensor not in LAUNCH_CONFIGS:
        LAUNCH_CONFIGS[tensor] = choose_config(tensor)  # <- culprit
    return LAUNCH_CONFIGS[tensor]


def launch_config_by_shape(tensor):
    key = (tuple(tensor.shape), tensor.dtype)
    if key not in LAUNCH_CONFIGS_FIXED:
        LAUNCH_CONFIGS_FIXED[key] = choose_config(tensor)
    return LAUNCH_CONFIGS_FIXED[key]


def leaky():
    launch_config(torch.ones(1024, 1024, device=DEVICE))


def fixed():
    launch_config_by_shape(torch.ones(1024, 1024, device=DEVICE))
