"""What the CUDA ledger adds to a GPT-2 training step and to a loop of launches, beside compute-sanitizer.

Each variant is a process of its own, and they take turns on the GPU. Two like processes differ by about 1%, so each
is timed against the plain one twice, before and after the ledger starts, and the figure is the ratio of those two
medians. A second plain process shows the noise that is left.
"""

import operator
import os
import shutil
import statistics
import subprocess
import sys
import time

ROUNDS, STEPS, LAUNCHES = 20, 3, 3000
ASYNC = {"PYTORCH_CUDA_ALLOC_CONF": "backend:cudaMallocAsync"}


def gpt2_step():
    import torch
    from transformers import GPT2Config, GPT2LMHeadModel

    torch.backends.cuda.matmul.allow_tf32 = True
    with torch.device("cuda"):
        model = GPT2LMHeadModel(GPT2Config())
        tokens = torch.randint(50257, (8, 512))
    optimizer = torch.optim.AdamW(model.parameters())

    def step():
        model(tokens, labels=tokens).loss.backward()
        optimizer.step()
        optimizer.zero_grad()

    return step


def serve(variant):
    import torch

    from letgo._capture.backends.ledger.recording import native_totals, start_ledger

    small = torch.zeros(16, device="cuda")
    work = {"launches": (lambda: small.add_(1), LAUNCHES)}
    if variant != "sanitizer":
        work["step"] = gpt2_step(), STEPS
    for request in sys.stdin:
        name, phase = request.split()
        recording = (variant, phase) == ("ledger", "after")
        if recording:
            start_ledger()
        function, count = work[name]
        function()
        torch.cuda.synchronize()
        start = time.perf_counter()
        for _ in range(count):
            function()
        torch.cuda.synchronize()
        seconds = (time.perf_counter() - start) / count
        assert bool(native_totals()) == recording
        print("seconds", seconds, flush=True)


def start(variant, env=None, prefix=()):
    command = [*prefix, sys.executable, __file__, variant]
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "stderr": subprocess.DEVNULL}
    return subprocess.Popen(command, env={**os.environ, **(env or {})}, text=True, **pipes)


def ask(worker, request):
    print(request, file=worker.stdin, flush=True)
    return next(float(line.split()[1]) for line in worker.stdout if line.startswith("seconds"))


def measure(request, workers, rounds=ROUNDS):
    """The first worker's seconds, and each worker's ratio to it."""
    names, times = list(workers), {name: [] for name in workers}
    for turn in range(rounds):
        for name in names if turn % 2 else reversed(names):
            times[name].append(ask(workers[name], request))
    plain = times[names[0]]
    ratios = {name: statistics.median(map(operator.truediv, times[name], plain)) for name in names[1:]}
    return statistics.median(plain), ratios


def show(title, seconds, ratios):
    print(f"{title}: {seconds * 1e3:.4f} ms")
    for name, ratio in ratios.items():
        print(f"  {name:32} {ratio:.4f} x", flush=True)


def main():
    native = {"plain": start("plain"), "plain again": start("plain"), "ledger": start("ledger")}
    pooled = {"plain": start("plain", ASYNC), "ledger": start("ledger", ASYNC)}
    peers = {}
    if shutil.which("compute-sanitizer"):
        prefix = "compute-sanitizer", "--leak-check", "full"
        peers["compute-sanitizer --leak-check"] = start("sanitizer", prefix=prefix)
    workers = [*native.values(), *pooled.values(), *peers.values()]
    for worker in workers:
        ask(worker, "launches before")
    trials = {
        "GPT-2 small, 8 x 512 tokens": ("step", native),
        "The same with cudaMallocAsync": ("step", pooled),
        "One launch": ("launches", native),
    }
    before = {title: measure(f"{work} before", group)[1] for title, (work, group) in trials.items()}
    for title, (work, group) in trials.items():
        seconds, after = measure(f"{work} after", group)
        show(title, seconds, {name: ratio / before[title][name] for name, ratio in after.items()})
    if peers:
        show("One launch", *measure("launches after", {"plain": native["plain"], **peers}, rounds=3))
    for worker in workers:
        worker.stdin.close()
    for worker in workers:
        worker.stdout.read()
        worker.wait()


if __name__ == "__main__":
    serve(sys.argv[1]) if sys.argv[1:] else main()
