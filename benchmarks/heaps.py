"""Time and memory to capture, analyse and report, against one gc.collect(): python benchmarks/heaps.py [HEAP...]

Each heap is built in a process of its own, beside an imported torch. Peak memory is read from /proc, on Linux.
"""

import gc
import os
import random
import statistics
import subprocess
import sys
import time
from functools import partial
from pathlib import Path

ROUNDS = 5
KEPT, OTHERS = [], []


class Item:
    def __init__(self, first, second=None):
        self.first, self.second = first, second


def add_tensors(torch, count=100):
    for _ in range(count):
        holder = torch.ones(1 << 18)
        for wrap in (Item, lambda inner: [inner], lambda inner: {"inner": inner}) * 3:
            holder = wrap(holder)
        KEPT.append(holder)


def mixed(objects, torch):
    """Six tracked objects an item, and one reference to a random other item, which scatters the collector's lists."""
    for number in range(objects // 6):
        values = [number, f"item {number}"]
        OTHERS.append(Item({"values": values}, (lambda captured: lambda: captured)(values)))
    chance = random.Random(0)
    for item in OTHERS:
        item.first["values"].append(chance.choice(OTHERS))
    add_tensors(torch)


def shared(torch):
    add_tensors(torch)
    context = Item(KEPT)
    OTHERS.extend(Item(context) for _ in range(1_000_000))


def chain(torch):
    holder = torch.ones(1 << 18)
    for _ in range(1_000_000):
        holder = Item(holder)
    KEPT.append(holder)


def tensors(count, torch):
    KEPT.extend(torch.ones(256) for _ in range(count))


def arrays(torch):
    import numpy

    KEPT.extend(numpy.ones(16, numpy.float32) for _ in range(1_000_000))


def graph(count, torch):
    value = torch.ones(1 << 18, requires_grad=True)[:16]
    for _ in range(count):
        value = value + 1
    KEPT.append(value)


HEAPS = {
    "500k": partial(mixed, 500_000),
    "1m": partial(mixed, 1_000_000),
    "10m": partial(mixed, 10_000_000),
    "shared": shared,
    "chain": chain,
    "tensors-10k": partial(tensors, 10_000),
    "tensors-100k": partial(tensors, 100_000),
    "arrays-1m": arrays,
    "graph-10k": partial(graph, 10_000),
    "graph-100k": partial(graph, 100_000),
}


def cpu_seconds(action):
    start = time.process_time()
    action()
    return time.process_time() - start


def resident(field):
    line = next(line for line in Path("/proc/self/status").read_text().splitlines() if line.startswith(field))
    return int(line.split()[1]) * 1024


def measure_heap(name):
    import torch

    import letgo

    def explain():
        assert "KEPT" in str(letgo.analyze(letgo.capture()))

    str(letgo.analyze(letgo.capture()))  # letgo's own imports are not part of the cost
    gc.disable()
    HEAPS[name](torch)
    Path("/proc/self/clear_refs").write_text("5")  # resets the peak
    before = resident("VmRSS")
    explain()
    peak = resident("VmHWM") - before
    gc.collect()
    pairs = [(cpu_seconds(explain), cpu_seconds(gc.collect)) for _ in range(ROUNDS)]
    seconds, ratio = statistics.median(a for a, _ in pairs), statistics.median(a / b for a, b in pairs)
    objects = len(gc.get_objects())
    return f"{objects:>12,} {seconds:8.2f} {ratio:8.2f} {peak / 2**20:9.0f} {peak / objects:13.0f}"


def measure_start():
    start = time.process_time()
    import letgo

    imported = time.process_time() - start
    import torch

    def clean():
        return torch.ones(1 << 14) + 1

    passing = cpu_seconds(lambda: letgo.check(clean).assert_pass())
    failing = cpu_seconds(lambda: OTHERS.append(letgo.check(lambda: KEPT.append(clean()))))
    assert OTHERS[0].verdict == "fail", OTHERS[0]
    return (
        f"import letgo {imported * 1000:.1f} ms; first check, clean, {passing:.2f} s; check of a leak {failing:.2f} s"
    )


def main(names):
    if unknown := set(names) - {*HEAPS, "start"}:
        sys.exit(f"no such heap: {', '.join(sorted(unknown))}; there are {', '.join(HEAPS)} and start")
    print(f"{'heap':<13}{'objects':>12} {'seconds':>8} {'x gc':>8} {'peak MiB':>9} {'bytes/object':>13}")
    for name in names or [*HEAPS, "start"]:
        print(f"{name:<13}", end="", flush=True)
        subprocess.run([sys.executable, __file__, "--here", name], check=True)


if __name__ == "__main__":
    if sys.argv[1:2] == ["--here"]:
        print(measure_start() if sys.argv[2] == "start" else measure_heap(sys.argv[2]), flush=True)
        os._exit(0)  # freeing a deep graph overflows the stack
    main(sys.argv[1:])
