"""A quantizer updates its running average from the encoder's output without detaching. The buffer chains every step."""

import sys

import torch
from cap import DEVICE
from torch import nn

EXPECT = {"kind": "growth", "bytes_per_call": 1048576}
FIXED = "--fixed" in sys.argv
CODES, WIDTH = 256, 16


class Quantizer(nn.Module):
    def __init__(self):
        super().__init__()
        self.register_buffer("sums", torch.randn(CODES, WIDTH))
        self.register_buffer("counts", torch.ones(CODES))

    def forward(self, latents):
        codebook = (self.sums / self.counts.clamp(min=1e-3)[:, None]).detach()
        nearest = torch.cdist(latents.detach(), codebook).argmin(1)
        chosen = nn.functional.one_hot(nearest, CODES).float()
        with torch.set_grad_enabled(not FIXED):
            self.counts = 0.99 * self.counts + 0.01 * chosen.sum(0)
            self.sums = 0.99 * self.sums + 0.01 * (chosen.T @ latents)  # <- culprit
        return latents + (codebook[nearest] - latents).detach()


model = nn.Sequential(nn.Linear(48, WIDTH), Quantizer(), nn.Linear(WIDTH, 48)).to(DEVICE)
optimizer = torch.optim.Adam(model.parameters(), 1e-3)
for _ in range(250):
    patches = torch.rand(1024, 48, device=DEVICE)
    optimizer.zero_grad()
    nn.functional.mse_loss(model(patches), patches).backward()
    optimizer.step()
