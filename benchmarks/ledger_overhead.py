"""What the CUDA ledger adds to a GPT-2 training step and to a loop of launches, beside compute-sanitizer.

Each variant is a process of its own. They take turns on the GPU, and the figures are medians of the ratios within a
round. A second plain process shows the noise.
"""

import os
import shutil
import statistics
import subprocess
import sys
import time

ROUNDS, STEPS, LAUNCHES = 20, 3, 5000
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
    from letgo._capture.backends.ledger.recording import current_ledger, start_ledger

    if variant == "ledger":
        start_ledger()
    import torch

    small = torch.zeros(16, device="cuda")
    work = {"launches": (lambda: small.add_(1), LAUNCHES)}
    if variant != "sanitizer":
        work["step"] = gpt2_step(), STEPS
    assert variant != "ledger" or current_ledger().sites
    for name in sys.stdin:
        function, count = work[name.strip()]
        function()
        torch.cuda.synchronize()
        start = time.perf_counter()
        for _ in range(count):
            function()
        torch.cuda.synchronize()
        print("seconds", (time.perf_counter() - start) / count, flush=True)


def start(variant, env=None, prefix=()):
    command = [*prefix, sys.executable, __file__, variant]
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "stderr": subprocess.DEVNULL}
    return subprocess.Popen(command, env={**os.environ, **(env or {})}, text=True, **pipes)


def ask(worker, work):
    print(work, file=worker.stdin, flush=True)
    return next(float(line.split()[1]) for line in worker.stdout if line.startswith("seconds"))


def compare(title, work, workers):
    names, times = list(workers), {name: [] for name in workers}
    for turn in range(ROUNDS + 1):
        for name in names if turn % 2 else reversed(names):
            times[name].append(ask(workers[name], work))
    plain = times[names[0]][1:]
    print(f"{title}: {statistics.median(plain) * 1e3:.4f} ms")
    for name in names[1:]:
        ratios = [other / base for other, base in zip(times[name][1:], plain, strict=True)]
        print(f"  {name:32} {statistics.median(ratios):.4f} x", flush=True)


def main():
    native = {"plain": start("plain"), "plain again": start("plain"), "ledger": start("ledger")}
    pooled = {"plain": start("plain", ASYNC), "ledger": start("ledger", ASYNC)}
    peers = {}
    if shutil.which("compute-sanitizer"):
        prefix = "compute-sanitizer", "--leak-check", "full"
        peers["compute-sanitizer --leak-check"] = start("sanitizer", prefix=prefix)
    workers = [*native.values(), *pooled.values(), *peers.values()]
    for worker in workers:
        ask(worker, "launches")
    compare("GPT-2 small, 8 x 512 tokens", "step", native)
    compare("The same with cudaMallocAsync", "step", pooled)
    compare("One launch", "launches", native | peers)
    for worker in workers:
        worker.stdin.close()
    for worker in workers:
        worker.stdout.read()
        worker.wait()


if __name__ == "__main__":
    serve(sys.argv[1]) if sys.argv[1:] else main()
