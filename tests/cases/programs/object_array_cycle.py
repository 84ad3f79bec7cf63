"""A cycle passes through a NumPy object array, whose items the collector cannot see, so it is never
freed. fixed() keeps only each tile's position, with no way back to the image."""

import os

import numpy as np
import torch

DEVICE = os.environ.get("CASE_DEVICE", "cpu")
EXPECT = {
    "kind": "cycle",
    "bytes_per_call": 4194304,
    "bytes_held": 0,
    "freed_by_gc": False,
    "through": "cycle through an object-dtype ndarray",
}


class Tile:
    def __init__(self, position, image=None):
        self.position = position
        self.image = image  # <- culprit


class TiledImage:
    def __init__(self):
        self.pixels = torch.ones(1024, 1024, device=DEVICE)
        self.tiles = np.empty((2, 2), dtype=object)  # <- culprit


def leaky():
    image = TiledImage()
    for position in np.ndindex(image.tiles.shape):
        image.tiles[position] = Tile(position, image)  # <- culprit


def fixed():
    image = TiledImage()
    for position in np.ndindex(image.tiles.shape):
        image.tiles[position] = Tile(position)
