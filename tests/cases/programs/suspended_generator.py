"""A token stream is abandoned part way but stays listed, and its suspended frame holds the cache.
fixed() closes the generator, which drops its locals."""

import contextlib
import os

import torch

DEVICE = os.environ.get("CASE_DEVICE", "cpu")
EXPECT = {
    "kind": "growth",
    "bytes_per_call": 4194304,
    "bytes_held": 0,
    "freed_by_gc": False,
    "through": "suspended generator's local",
}
STREAMS = []
STREAMS_FIXED = []


def generate(max_tokens):
    kv_cache = torch.ones(1024, 1024, device=DEVICE)
    for position in range(max_tokens):
        yield int(kv_cache[position].argmax())  # <- culprit


def leaky():
    stream = generate(max_tokens=64)
    STREAMS.append(stream)  # <- culprit
    next(stream)


def fixed():
    stream = generate(max_tokens=64)
    STREAMS_FIXED.append(stream)
    with contextlib.closing(stream):
        next(stream)
