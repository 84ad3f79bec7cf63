"""An engine that is part of a cycle calls gc.freeze() at start-up, so once it is dropped not even
gc.collect() frees it. fixed() unfreezes the heap and breaks the cycle on shutdown."""

import gc
import os

import torch

DEVICE = os.environ.get("CASE_DEVICE", "cpu")
EXPECT = {
    "kind": "cycle",
    "bytes_per_call": 4194304,
    "bytes_held": 0,
    "freed_by_gc": False,
    "through": "cycle in the frozen generation",
}


class Scheduler:
    def __init__(self, engine):
        self.engine = engine  # <- culprit


class Engine:
    def __init__(self):
        self.kv_cache = torch.ones(1024, 1024, device=DEVICE)
        self.scheduler = Scheduler(self)  # <- culprit
        gc.freeze()  # <- culprit

    def generate(self):
        return int(self.kv_cache[0].argmax())

    def shutdown(self):
        self.scheduler = None
        gc.unfreeze()


def leaky():
    Engine().generate()


def fixed():
    engine = Engine()
    engine.generate()
    engine.shutdown()
