"""Attaches many times to a busy program, which checks its own results: python attaches.py 200 [--train cuda]

Only a process's first attach loads letgo, so the threaded program is started anew for every few.
"""

import argparse
import sys
import tempfile
import time
from pathlib import Path

sys.path.insert(0, str(Path(__file__).parent.parent))
from jobs import wait_for
from services import Service

THREADS = """
import asyncio, gc, importlib, json, os, queue, select, signal, subprocess, sys, threading, zlib
import numpy

def matrices():
    first = numpy.random.default_rng(0).random((96, 96))
    return float((first @ first.T).sum()), float(numpy.sin(first).sum())

def objects():
    rows = [{"id": n, "text": str(n) * 9} for n in range(500)]
    rows.append({"self": rows})
    return json.dumps(rows[:-1])

def compression():
    return zlib.crc32(zlib.decompress(zlib.compress(bytes(range(256)) * 999)))

def imports():
    sys.modules.pop("colorsys", None)
    return importlib.import_module("colorsys").rgb_to_hsv(0.1, 0.2, 0.3)

def event_loop():
    async def gather():
        return await asyncio.gather(*(asyncio.sleep(0.001, n) for n in range(9)))
    return asyncio.run(gather())

def children():
    return subprocess.run(["echo", "child"], capture_output=True).stdout, stop.wait(0.05) * 0

def new_threads():
    answers = queue.Queue()
    threading.Thread(target=lambda: answers.put(sum(range(999)))).start()
    return answers.get(), stop.wait(0.05) * 0

def repeat(work, expected):
    while not stop.wait(0.002):
        assert work() == expected, work.__name__

stop, alarms, kept = threading.Event(), [0], [numpy.ones(1 << 20)]
signal.signal(signal.SIGALRM, lambda *_: alarms.__setitem__(0, alarms[0] + 1))
signal.setitimer(signal.ITIMER_REAL, 0.1, 0.1)
works = matrices, objects, compression, imports, event_loop, children, new_threads
threads = [threading.Thread(target=repeat, args=(work, work())) for work in works]
for thread in threads:
    thread.start()
expected = objects()
print("ready")
while not select.select([0], [], [], 0)[0]:
    assert objects() == expected
seen = alarms[0]
while alarms[0] == seen:
    stop.wait(0.01)
signal.setitimer(signal.ITIMER_REAL, 0)
stop.set()
for thread in threads:
    thread.join()
print("same" if gc.isenabled() and not gc.callbacks and min(gc.get_count()) >= 0 else "changed")
"""

TRAINING = """
import os, select, sys
os.environ["CUBLAS_WORKSPACE_CONFIG"] = ":4096:8"
import torch
torch.use_deterministic_algorithms(True)
device = sys.argv[1]

def train():
    torch.manual_seed(0)
    model = torch.nn.Sequential(torch.nn.Linear(256, 256), torch.nn.GELU(), torch.nn.Linear(256, 8)).to(device)
    optimizer = torch.optim.AdamW(model.parameters())
    for _ in range(30):
        loss = model(torch.randn(64, 256, device=device)).square().mean()
        loss.backward()
        optimizer.step()
        optimizer.zero_grad()
    return loss.item()

kept, expected = [torch.ones(1 << 21, device=device)], train()
print("ready")
while not select.select([0], [], [], 0)[0]:
    assert train() == expected
print("same")
"""


def attach_repeatedly(source, device, count, options):
    with tempfile.TemporaryDirectory() as folder, Service(folder, source, device) as service:
        for number in range(count):
            done = service.attach(*options, *["--for", "0.5"] * (number % 4 == 3))
            held = [each for each in done.report.get("findings", ()) if "`kept`" in each["summary"]]
            if not (held and held[0]["device"].startswith(device) and held[0]["bytes_held"] >> 20 == 8):
                service.process.kill()
                sys.exit(f"attach {number}: {done.stdout}{done.stderr}\nthe program: {service.finish()}")
            assert not done.limits & {"letgo_fault", "capture_failed"}, done.report["limits"]
        wait_for(lambda: not list(service.temporary.glob("letgo-*")))
        assert (ending := service.finish()) == (0, "same", ""), ending


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("count", type=int)
    parser.add_argument("--train", metavar="DEVICE", help="attach to one training job, and not to threads")
    parser.add_argument("--debugger")
    args, began = parser.parse_args(), time.monotonic()
    each = args.count if args.train else 5
    for done in range(0, args.count, each):
        count, options = min(each, args.count - done), ["--debugger", args.debugger] * bool(args.debugger)
        attach_repeatedly(TRAINING if args.train else THREADS, args.train or "cpu", count, options)
        print(f"{done + count} attaches in {time.monotonic() - began:.0f} s, with the same results", flush=True)


if __name__ == "__main__":
    main()
