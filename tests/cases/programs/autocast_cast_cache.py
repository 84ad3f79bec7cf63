"""An autocast region is left open across calls, so its cache keeps the 2 MiB cast of every weight
and, through that cast's graph, the 4 MiB weight. fixed() leaves the region after each call."""

import contextlib
import os

import torch

DEVICE = os.environ.get("CASE_DEVICE", "cpu")
EXPECT = {
    "kind": "growth|unknown_holder",
    "bytes_per_call": 6291456,
    "bytes_held": 0,
    "freed_by_gc": False,
    "through": "autocast weight cache of an open region",
}


def mixed_precision():
    return torch.autocast(torch.device(DEVICE).type, dtype=torch.bfloat16)


class Server:
    def __init__(self):
        self.scopes = None

    def ensure_started(self):
        if self.scopes is None:
            self.scopes = contextlib.ExitStack()
            self.scopes.enter_context(mixed_precision())  # <- culprit


SERVER = Server()


def apply_adapter():
    weight = torch.ones(1024, 1024, device=DEVICE, requires_grad=True)
    return torch.nn.functional.linear(torch.ones(1, 1024, device=DEVICE), weight)  # <- culprit


def leaky():
    SERVER.ensure_started()
    apply_adapter()


def fixed():
    with mixed_precision():
        apply_adapter()
