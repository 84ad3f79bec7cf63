"""Each call registers a forward hook that closes over a tensor and never removes it.
fixed() removes the hook after the forward pass."""

import os

import torch

DEVICE = os.environ.get("CASE_DEVICE", "cpu")
EXPECT = {
    "kind": "growth",
    "bytes_per_call": 4194304,
    "bytes_held": 0,
    "freed_by_gc": False,
    "through": "_forward_hooks, hook closure",
}
MODEL = torch.nn.Linear(16, 1024, device=DEVICE).requires_grad_(False)
MODEL_FIXED = torch.nn.Linear(16, 1024, device=DEVICE).requires_grad_(False)


def steering_hook(directions):
    def hook(module, inputs, output):
        return output + directions[0]

    return hook


def leaky():
    directions = torch.ones(1024, 1024, device=DEVICE)
    MODEL.register_forward_hook(steering_hook(directions))  # <- culprit
    MODEL(torch.ones(16, device=DEVICE))


def fixed():
    directions = torch.ones(1024, 1024, device=DEVICE)
    with MODEL_FIXED.register_forward_hook(steering_hook(directions)):
        MODEL_FIXED(torch.ones(16, device=DEVICE))
