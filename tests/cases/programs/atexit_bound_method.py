"""Each engine registers its bound shutdown method with atexit, which keeps it until exit.
fixed() unregisters the method on shutdown."""

import atexit
import os

import torch

DEVICE = os.environ.get("CASE_DEVICE", "cpu")
EXPECT = {
    "kind": "growth|unknown_holder",
    "bytes_per_call": 4194304,
    "bytes_held": 0,
    "freed_by_gc": False,
    "through": "atexit callback, bound method",
}


class Engine:
    def __init__(self):
        self.kv_cache = torch.ones(1024, 1024, device=DEVICE)
        self.running = True
        atexit.register(self.shutdown)  # <- culprit

    def shutdown(self):
        self.running = False


class UnregisteringEngine(Engine):
    def shutdown(self):
        super().shutdown()
        atexit.unregister(self.shutdown)


def leaky():
    Engine().shutdown()


def fixed():
    UnregisteringEngine().shutdown()
