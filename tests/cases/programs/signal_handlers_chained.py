"""Each job installs a handler that calls the one before it. fixed() restores the old handler."""

import os
import signal

import torch

DEVICE = os.environ.get("CASE_DEVICE", "cpu")
EXPECT = {
    "kind": "growth",
    "bytes_per_call": 4194304,
    "bytes_held": 0,
    "freed_by_gc": False,
    "through": "signal handlers chained",
}


def install(state):
    previous = signal.getsignal(signal.SIGUSR2)

    def checkpoint(number, frame):
        return state.sum(), previous

    signal.signal(signal.SIGUSR2, checkpoint)  # <- culprit
    return previous


def leaky():
    install(torch.ones(1024, 1024, device=DEVICE))


def fixed():
    signal.signal(signal.SIGUSR2, install(torch.ones(1024, 1024, device=DEVICE)))
