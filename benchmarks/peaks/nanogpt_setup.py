"""Gives nanoGPT's train.py, in the current folder, random data and a checkpoint to resume from."""

import os
import sys

import numpy
import torch
from sizes import ON_GPU

sys.path.insert(0, os.getcwd())
from model import GPT, GPTConfig

layers, width, words, block = (6, 768, 50304, 1024) if ON_GPU else (2, 96, 4096, 64)
os.makedirs("data/random")
for part in "train", "val":
    numpy.random.default_rng(0).integers(words, size=100_000, dtype="uint16").tofile(f"data/random/{part}.bin")
shape = {"n_layer": layers, "n_head": 12, "n_embd": width, "block_size": block, "bias": False, "vocab_size": words}
model = GPT(GPTConfig(**shape))
optimizer = model.configure_optimizers(0.1, 6e-4, (0.9, 0.95), "cpu")
for weight in model.parameters():
    weight.grad = torch.zeros_like(weight)
optimizer.step()
os.makedirs("out")
state = {"model": model.state_dict(), "optimizer": optimizer.state_dict(), "model_args": shape}
torch.save(state | {"iter_num": 1, "best_val_loss": 1e9}, "out/ckpt.pt")
