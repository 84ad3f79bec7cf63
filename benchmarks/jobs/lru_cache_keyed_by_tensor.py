"""An attention bias is memoized on the tensor of lengths. Tensors hash by identity, so each batch adds an entry."""

import functools
import sys

import torch
from cap import DEVICE
from torch import nn

EXPECT = {"kind": "growth", "bytes_per_call": 524288}
FIXED = "--fixed" in sys.argv
LENGTH, HEADS = 64, 4


def padding_bias(lengths):
    padded = torch.arange(LENGTH, device=DEVICE) >= lengths[:, None]
    bias = torch.zeros(len(lengths), HEADS, LENGTH, LENGTH, device=DEVICE)  # <- culprit
    return bias.masked_fill(padded[:, None, None], -1e4).flatten(0, 1)  # <- culprit


if not FIXED:
    padding_bias = functools.cache(padding_bias)  # <- culprit

layer = nn.TransformerEncoderLayer(32, HEADS, 64, dropout=0.0, batch_first=True).to(DEVICE)
optimizer = torch.optim.Adam(layer.parameters(), 1e-3)
for _ in range(300):
    tokens = torch.randn(8, LENGTH, 32, device=DEVICE)
    lengths = torch.randint(8, LENGTH, (8,), device=DEVICE)
    bias = padding_bias(lengths)  # <- culprit
    optimizer.zero_grad()
    nn.functional.mse_loss(layer(tokens, bias), tokens).backward()
    optimizer.step()
