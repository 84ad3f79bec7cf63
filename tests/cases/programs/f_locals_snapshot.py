"""A helper records a run's settings by copying all of its caller's locals, tensors included.
fixed() records only plain values."""

import os
import sys

import torch

DEVICE = os.environ.get("CASE_DEVICE", "cpu")
EXPECT = {
    "kind": "growth",
    "bytes_per_call": 4194304,
    "bytes_held": 0,
    "freed_by_gc": False,
    "through": "copy of f_locals in a history list",
}
HISTORY = []
HISTORY_FIXED = []


def record_settings():
    settings = dict(sys._getframe(1).f_locals)  # <- culprit
    HISTORY.append(settings)  # <- culprit


def record_plain_settings():
    scope = sys._getframe(1).f_locals
    HISTORY_FIXED.append({name: value for name, value in scope.items() if isinstance(value, (int, float, str))})


def leaky():
    temperature = 0.7
    logits = torch.ones(1024, 1024, device=DEVICE)
    record_settings()
    logits.div_(temperature)


def fixed():
    temperature = 0.7
    logits = torch.ones(1024, 1024, device=DEVICE)
    record_plain_settings()
    logits.div_(temperature)
