"""The nodes of a search tree point at their parents. fixed() uses weak references."""

import os
import weakref

import torch

DEVICE = os.environ.get("CASE_DEVICE", "cpu")
EXPECT = {
    "kind": "cycle",
    "bytes_per_call": 4194304,
    "bytes_held": 0,
    "freed_by_gc": True,
    "through": "tree with parents",
}


class Node:
    def __init__(self, parent=None):
        self.parent = parent  # <- culprit
        self.children = []
        self.logits = torch.ones(256, 1024, device=DEVICE)


def leaky():
    root = Node()
    for _ in range(3):
        root.children.append(Node(root))  # <- culprit


def fixed():
    root = Node()
    for _ in range(3):
        root.children.append(Node(weakref.ref(root)))
