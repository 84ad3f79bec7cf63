"""One Pickler writes every record, and its memo keeps them all. fixed() clears the memo."""

import os
import pickle

import torch

DEVICE = os.environ.get("CASE_DEVICE", "cpu")
EXPECT = {
    "kind": "growth",
    "bytes_per_call": 4194304,
    "bytes_held": 0,
    "freed_by_gc": False,
    "through": "pickler memo",
}


class Sink:
    def write(self, data):
        return len(data)


class Record:
    def __init__(self):
        self.data = torch.ones(1024, 1024, device=DEVICE)

    def __reduce__(self):
        return int, (1,)


PICKLER = pickle.Pickler(Sink())


def leaky():
    PICKLER.dump(Record())  # <- culprit


def fixed():
    PICKLER.dump(Record())
    PICKLER.clear_memo()
