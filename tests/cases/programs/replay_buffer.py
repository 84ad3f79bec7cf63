"""Not a leak: a replay buffer grows for sixteen calls and then evicts its oldest entry each time."""

import collections
import os
import random

import torch

DEVICE = os.environ.get("CASE_DEVICE", "cpu")
EXPECT = {
    "kind": "clean",
    "bytes_per_call": 0,
    "bytes_held": 0,
    "freed_by_gc": False,
    "through": "deque with maxlen 16",
}
Transition = collections.namedtuple("Transition", "observation reward")
REPLAY = collections.deque(maxlen=16)


def environment_step():
    return Transition(torch.ones(1024, 1024, device=DEVICE), reward=1.0)


def steady():
    REPLAY.append(environment_step())
    random.choice(REPLAY).observation.mean()
