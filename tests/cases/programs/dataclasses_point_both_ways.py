"""A request and its sequence are dataclasses that point at each other. fixed() has one direction."""

import dataclasses
import os

import torch

DEVICE = os.environ.get("CASE_DEVICE", "cpu")
EXPECT = {
    "kind": "cycle",
    "bytes_per_call": 4194304,
    "bytes_held": 0,
    "freed_by_gc": True,
    "through": "dataclasses point both ways",
}


@dataclasses.dataclass
class Sequence:
    cache: torch.Tensor
    request: object = None


@dataclasses.dataclass
class Request:
    sequences: list


def leaky():
    request = Request([])
    request.sequences.append(Sequence(torch.ones(1024, 1024, device=DEVICE), request))  # <- culprit


def fixed():
    request = Request([])
    request.sequences.append(Sequence(torch.ones(1024, 1024, device=DEVICE)))
