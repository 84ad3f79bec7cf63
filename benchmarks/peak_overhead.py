"""What recording costs a GPT-2 step, beside torch's MemTracker and memory recorder, and the peak that each gives.

python benchmarks/peak_overhead.py [--steps 40] [--rounds 3]

They take turns in one process. Without a GPU the model is small, and there is no memory recorder.
"""

import argparse
import contextlib
import statistics
import sys
import time
from collections import defaultdict
from collections.abc import Iterator
from pathlib import Path

import torch
from torch.distributed._tools.mem_tracker import MemTracker

import letgo

sys.path.insert(0, str(Path(__file__).with_name("peaks")))
from sizes import DEVICE, ON_GPU, TOKENS, gpt2

WARM_UP = 5
model = gpt2().to(DEVICE)
optimizer = torch.optim.AdamW(model.parameters(), lr=1e-5)
tokens = torch.randint(model.config.vocab_size, (8, TOKENS), device=DEVICE)
after_step = []


def step() -> float:
    began = time.perf_counter()
    with torch.autocast(DEVICE, torch.bfloat16, enabled=ON_GPU):
        loss = model(tokens, labels=tokens).loss
    loss.backward()
    optimizer.step()
    optimizer.zero_grad()
    for callback in after_step:
        callback()
    if ON_GPU:
        torch.cuda.synchronize()
    return time.perf_counter() - began


@contextlib.contextmanager
def plain(peaks: list[int]) -> Iterator[None]:
    yield


@contextlib.contextmanager
def letgo_peak(peaks: list[int]) -> Iterator[None]:
    with letgo.peak() as block:
        yield
    peaks.append(block.report.peaks[0].size)


@contextlib.contextmanager
def mem_tracker(peaks: list[int]) -> Iterator[None]:
    tracker = MemTracker()
    tracker.track_external(model, optimizer, tokens)
    after_step.append(tracker.reset_mod_stats)  # it refuses a second step otherwise
    with tracker:
        yield
    after_step.clear()
    peaks.append(max(sizes["Total"] for sizes in tracker.get_tracker_snapshot("peak").values()))


@contextlib.contextmanager
def memory_recorder(peaks: list[int]) -> Iterator[None]:
    torch.cuda.memory._record_memory_history(stacks="python")
    yield
    torch.cuda.memory._snapshot()
    torch.cuda.memory._record_memory_history(enabled=None)


def main() -> None:
    parser = argparse.ArgumentParser()
    parser.add_argument("--steps", type=int, default=40)
    parser.add_argument("--rounds", type=int, default=3)
    args = parser.parse_args()
    ways = [plain, letgo_peak, mem_tracker, *[memory_recorder] * ON_GPU]
    steps, wholes, errors = defaultdict(list), defaultdict(list), defaultdict(list)
    for _ in range(WARM_UP):
        step()
    for way in ways * args.rounds:
        peaks: list[int] = []
        if ON_GPU:
            torch.cuda.reset_peak_memory_stats()
        began = time.perf_counter()
        with way(peaks):
            steps[way] += [step() for _ in range(args.steps)][WARM_UP:]
        wholes[way].append(time.perf_counter() - began)
        errors[way] += [f"{peak / torch.cuda.max_memory_allocated() - 1:+.2%}" for peak in peaks if ON_GPU]
    usual = statistics.median(steps[plain])
    print(f"The plain step takes {usual * 1e3:.1f} ms.\n")
    print("| way | median step | mean step | start, warm-up and report, s | peak against the allocator's |")
    print("| --- " * 5 + "|")
    for way in ways:
        median, mean = statistics.median(steps[way]), statistics.mean(steps[way])
        once = statistics.median(wholes[way]) - args.steps * mean
        ratios = f"{median / usual:.2f}x | {mean / statistics.mean(steps[plain]):.2f}x"
        print(f"| {way.__name__} | {ratios} | {once:.1f} | {', '.join(dict.fromkeys(errors[way]))} |")


if __name__ == "__main__":
    main()
