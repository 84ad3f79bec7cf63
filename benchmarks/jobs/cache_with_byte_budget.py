"""A FastAPI service caches feature maps up to a budget in bytes. The cache fills halfway through, and then evicts."""

from collections import OrderedDict

import torch
from cap import DEVICE
from fastapi import FastAPI
from fastapi.testclient import TestClient
from torch import nn

EXPECT = {"kind": "clean"}


class FeatureCache:
    def __init__(self, budget):
        self.budget, self.used, self.entries = budget, 0, OrderedDict()

    def fetch(self, key, compute):
        if key not in self.entries:
            self.entries[key] = compute(key)
            self.used += self.entries[key].nbytes
            while self.used > self.budget:
                _, evicted = self.entries.popitem(last=False)
                self.used -= evicted.nbytes
        self.entries.move_to_end(key)
        return self.entries[key]


app = FastAPI()
encoder = nn.Sequential(nn.Conv2d(3, 32, 3, padding=1), nn.ReLU(), nn.Conv2d(32, 32, 3, padding=1)).to(DEVICE)
cache = FeatureCache(160 << 20)


@torch.inference_mode()
def encode(picture):
    return encoder(torch.rand(1, 3, 64, 48 + picture % 32, device=DEVICE))


@app.get("/pictures/{picture}")
def describe(picture: int):
    return {"energy": cache.fetch(picture, encode).square().mean().item()}


with TestClient(app) as client:
    for number in range(640):
        client.get(f"/pictures/{number}").raise_for_status()
print(len(cache.entries))
