"""A recursive inner function refers to itself through its closure, which also holds the leaves.
fixed() recurses through a module-level function, so there is no closure."""

import os

import torch

DEVICE = os.environ.get("CASE_DEVICE", "cpu")
EXPECT = {
    "kind": "cycle",
    "bytes_per_call": 4194304,
    "bytes_held": 0,
    "freed_by_gc": True,
    "through": "closure cell of a recursive function",
}


def flatten(tree):
    leaves = []

    def visit(node):  # <- culprit
        if isinstance(node, dict):
            for child in node.values():
                visit(child)  # <- culprit
        else:
            leaves.append(node)

    visit(tree)
    return leaves


def iter_leaves(node):
    if isinstance(node, dict):
        for child in node.values():
            yield from iter_leaves(child)
    else:
        yield node


def leaky():
    batch = {"inputs": {"pixels": torch.ones(1024, 1024, device=DEVICE)}}
    assert len(flatten(batch)) == 1


def fixed():
    batch = {"inputs": {"pixels": torch.ones(1024, 1024, device=DEVICE)}}
    assert len(list(iter_leaves(batch))) == 1
