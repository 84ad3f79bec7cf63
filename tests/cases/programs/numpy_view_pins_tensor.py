"""A small slice of tensor.numpy() is kept, and its base keeps the whole CPU tensor.
fixed() copies the slice. The memory kept is host memory whatever DEVICE is."""

import os

import torch

DEVICE = os.environ.get("CASE_DEVICE", "cpu")
EXPECT = {
    "kind": "growth",
    "bytes_per_call": 4194304,
    "bytes_held": 0,
    "freed_by_gc": False,
    "through": "ndarray.base, tensor storage",
}
PREVIEWS = []
PREVIEWS_FIXED = []


def embed_batch():
    return torch.ones(1024, 1024, device=DEVICE)


def leaky():
    embeddings = embed_batch().cpu().numpy()
    PREVIEWS.append(embeddings[0, :8])  # <- culprit


def fixed():
    embeddings = embed_batch().cpu().numpy()
    PREVIEWS_FIXED.append(embeddings[0, :8].copy())
