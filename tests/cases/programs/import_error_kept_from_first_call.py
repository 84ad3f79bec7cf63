"""A failed import is remembered as its exception, which keeps the first caller's frames. fixed() keeps the text."""

import os

import torch

DEVICE = os.environ.get("CASE_DEVICE", "cpu")
EXPECT = {
    "kind": "retained",
    "bytes_per_call": 0,
    "bytes_held": 4194304,
    "freed_by_gc": False,
    "through": "import error kept from first call",
}
FAILURE = None


def available(keep):
    global FAILURE
    if FAILURE is None:
        try:
            raise ImportError("no kernel")
        except ImportError as error:
            FAILURE = keep(error)  # <- culprit


def leaky():
    batch = torch.ones(1024, 1024, device=DEVICE)
    available(lambda error: error)


def fixed():
    batch = torch.ones(1024, 1024, device=DEVICE)
    available(str)
