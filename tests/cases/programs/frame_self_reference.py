"""A decorator binds its own frame to a local, a cycle whose f_back pins the caller's tensor.
fixed() reads the caller's name without keeping the frame."""

import collections
import inspect
import os

import torch

DEVICE = os.environ.get("CASE_DEVICE", "cpu")
EXPECT = {
    "kind": "cycle",
    "bytes_per_call": 4194304,
    "bytes_held": 0,
    "freed_by_gc": True,
    "through": "frame held by its own local, f_back",
}
CALLERS = collections.Counter()
CALLERS_FIXED = collections.Counter()


def count_callers(function):
    def wrapper(*args):
        frame = inspect.currentframe()  # <- culprit
        CALLERS[frame.f_back.f_code.co_name] += 1
        return function(*args)

    return wrapper


def count_callers_inline(function):
    def wrapper(*args):
        CALLERS_FIXED[inspect.currentframe().f_back.f_code.co_name] += 1
        return function(*args)

    return wrapper


@count_callers
def attention_scale(head_dim):
    return head_dim**-0.5


@count_callers_inline
def attention_scale_fixed(head_dim):
    return head_dim**-0.5


def leaky():
    queries = torch.ones(1024, 1024, device=DEVICE)
    queries.mul_(attention_scale(64))


def fixed():
    queries = torch.ones(1024, 1024, device=DEVICE)
    queries.mul_(attention_scale_fixed(64))
