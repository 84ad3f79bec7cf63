"""GPT-2 small with random weights, and an optional flaw. It takes a turn of steps for each line on stdin."""

import gc
import json
import sys
import time

import torch
from transformers import GPT2Config, GPT2LMHeadModel

MIB = 1 << 20
TURN, WARM_UP = 10, 30  # steps


class Trace:
    def __init__(self, activations):
        self.activations = activations
        self.report = self.summary  # the cycle

    def summary(self):
        return self.activations.mean()


def main(flaw, steps, mebibytes, remedy):
    device = "cuda" if torch.cuda.is_available() else "cpu"
    small = {} if device == "cuda" else {"n_layer": 1, "n_embd": 24, "vocab_size": 64}  # to try the script out
    config = GPT2Config(**small)
    model = GPT2LMHeadModel(config).to(device)
    optimizer = torch.optim.AdamW(model.parameters(), lr=1e-5)
    shape = (2048 if flaw == "batch" else 8, 512 if device == "cuda" else 4)
    if flaw == "cycle":
        gc.disable()
    if remedy == "guard":
        import letgo

        letgo.guard(budget="1GiB")
    history, times, levels = [], [], []
    for step in range(steps):
        if step % TURN == 0:
            print("ready", flush=True)
            sys.stdin.readline()
        began = time.perf_counter()
        tokens = torch.randint(config.vocab_size, shape, device=device)
        with torch.autocast(device, torch.bfloat16, enabled=device == "cuda"):
            loss = model(tokens, labels=tokens).loss
        loss.backward()
        activations = torch.empty(mebibytes * MIB, dtype=torch.uint8, device=device)
        if flaw == "list":
            history.append(activations)  # the growing list
        elif flaw == "cycle":
            trace = Trace(activations)  # noqa: F841
        level = torch.cuda.memory_allocated() if device == "cuda" else 0
        optimizer.step()
        optimizer.zero_grad()
        if remedy == "collect" and step >= WARM_UP - 1:
            gc.collect()
        loss.item()
        times.append(time.perf_counter() - began)
        levels.append(level)
    print(json.dumps({"times": times, "levels": levels}))


if __name__ == "__main__":
    main(sys.argv[1], int(sys.argv[2]), int(sys.argv[3]), sys.argv[4])
