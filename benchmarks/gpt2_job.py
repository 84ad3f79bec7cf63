"""GPT-2 small with random weights, and an optional flaw. It takes a turn of steps for each line on stdin."""

import gc
import json
import sys
import time

import torch
from transformers import GPT2Config, GPT2LMHeadModel

import letgo

MIB = 1 << 20
TURN, WARM_UP = 10, 30  # steps


class Trace:
    def __init__(self, activations):
        self.activations = activations
        self.report = self.summary  # the cycle

    def summary(self):
        return self.activations.mean()


def generate(model, device, steps):
    """Each step is a request for 16 tokens at batch 1, where launches take most of the time."""
    prompt, times = torch.randint(model.config.vocab_size, (1, 16), device=device), []
    for step in range(steps):
        if step >= WARM_UP:  # many processes take part, so they warm up side by side
            wait_for_turn(step)
        began = time.perf_counter()
        model.generate(prompt, min_new_tokens=16, max_new_tokens=16, do_sample=False, pad_token_id=0).tolist()
        letgo.step()
        times.append(time.perf_counter() - began)
    print(json.dumps({"times": times, "levels": [0] * steps}))


def wait_for_turn(step):
    if step % TURN == 0:
        print("ready", flush=True)
        sys.stdin.readline()


def main(flaw, steps, mebibytes, remedy):
    device = "cuda" if torch.cuda.is_available() else "cpu"
    small = {} if device == "cuda" else {"n_layer": 1, "n_embd": 24, "vocab_size": 64}  # to try the script out
    config = GPT2Config(**small)
    model = GPT2LMHeadModel(config).to(device)
    if flaw == "generate":
        return generate(model.eval(), device, steps)
    optimizer = torch.optim.AdamW(model.parameters(), lr=1e-5)
    shape = (2048 if flaw == "batch" else 8, 512 if device == "cuda" else 4)
    if flaw == "cycle":
        gc.disable()
    if remedy == "guard":
        letgo.guard(budget="1GiB")
    history, times, levels = [], [], []
    for step in range(steps):
        wait_for_turn(step)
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
