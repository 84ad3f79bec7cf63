"""`letgo report` on long histories, against a bare pickle.load: python benchmarks/snapshot.py [EVENTS] [DEPTH]

The history is a recorded training step with a leak, repeated; DEPTH frames are added to each Python stack.
"""

import gzip
import json
import os
import pickle
import pty
import subprocess
import sys
import tempfile
import time
from pathlib import Path

RECORDED = Path(__file__).resolve().parent.parent / "tests/snapshots/data/leak.pickle.gz"
LOAD = "import os, pickle, sys; data = pickle.load(open(sys.argv[1], 'rb')); os._exit(0)"


def write_snapshot(path, count, depth):
    data = pickle.loads(gzip.decompress(RECORDED.read_bytes()))
    recorded = [event for event in data["device_traces"][0] if not event["action"].startswith("segment")]
    leaks = [i for i, e in enumerate(recorded) if e["action"] == "alloc" and e["frames"][:1] and _line(e) == 12]
    starts = [index - 2 for index in leaks]  # a step begins with its input and its first layer's output
    step, events = recorded[starts[-2] : starts[-1]], recorded[: starts[2]]
    callers = [{"name": f"layer{n}", "filename": "job/framework.py", "line": n + 1} for n in range(depth)]
    blocks = []
    while len(events) < count:
        for event in step:
            frames = event["frames"] and [*event["frames"][:-1], *callers, event["frames"][-1]]
            if event["action"] == "free_completed":
                frames = events[-1]["frames"]
            event = {**event, "action": event["action"][:1] + event["action"][1:], "frames": frames or []}
            event["time_us"] = events[-1]["time_us"] + 5
            if event["action"] == "alloc" and frames and _line(event) == 12:
                event["addr"] = (1 << 50) + len(blocks) * event["size"]
                blocks.append({"size": event["size"], "state": "active_allocated", "frames": frames})
            events.append(event)
    size = sum(block["size"] for block in blocks)
    data["segments"].append({"address": 1 << 50, "total_size": size, "blocks": blocks})
    with open(path, "wb") as file:
        pickle.dump({"segments": data["segments"], "device_traces": [events]}, file)


def _line(event):
    return event["frames"][0]["line"]


def measure(*words):
    """CPU seconds and peak bytes, children included, and whether a terminal was shown progress."""
    terminal, stderr = pty.openpty()
    process = subprocess.Popen([sys.executable, *map(str, words)], stderr=stderr, env={**os.environ, "TERM": "xterm"})
    os.close(stderr)
    shown = b""
    try:
        while chunk := os.read(terminal, 4096):
            shown += chunk
    except OSError:
        pass
    os.close(terminal)
    _, _, usage = os.wait4(process.pid, 0)
    return usage.ru_utime + usage.ru_stime, usage.ru_maxrss * 1024, b"letgo: " in shown


def opening_time(page):
    try:
        from playwright.sync_api import sync_playwright
    except ImportError:
        return "not measured without playwright"
    from shutil import which

    with sync_playwright() as playwright:
        tab = playwright.chromium.launch(executable_path=which("chromium")).new_page()
        start = time.perf_counter()
        tab.goto(page.as_uri())
        tab.wait_for_selector("canvas")
        return f"{time.perf_counter() - start:.2f} s"


def main(count=1_000_000, depth=20):
    with tempfile.TemporaryDirectory() as folder:
        path, answer, page = (Path(folder, name) for name in ("snapshot.pickle", "report.json", "report.html"))
        seconds = []
        for events in count // 10, count:
            # In a child, since a process starts with its parent's peak of memory.
            subprocess.run([sys.executable, __file__, "--write", path, str(events), str(depth)], check=True)
            report = "-m", "letgo", "report", path, "--format", "json", "--output", answer
            runs = [(measure("-c", LOAD, path), measure(*report)) for _ in range(3)]
            bare, ours = map(min, zip(*runs, strict=True))
            finding = json.loads(answer.read_text())["findings"][0]
            assert (finding["culprits"][0]["line"], finding["bytes_per_call"]) == (12, 4 << 20), finding
            seconds.append(ours[0])
            print(
                f"{events:,} events, {path.stat().st_size / 1e6:.0f} MB: {ours[0] / bare[0]:.2f} x the time"
                f" ({ours[0]:.2f} s) and {ours[1] / bare[1]:.2f} x the memory ({ours[1] / 1e6:.0f} MB) of pickle.load;"
                f" progress {'shown' if ours[2] else 'not shown'}"
            )
        print(f"ten times the events: {seconds[1] / seconds[0]:.1f} x the time")
        measure("-m", "letgo", "report", path, "--format", "html", "--output", page)
        print(f"HTML: {page.stat().st_size / 1e6:.2f} MB; opening it: {opening_time(page)}")


if __name__ == "__main__":
    if sys.argv[1:2] == ["--write"]:
        write_snapshot(sys.argv[2], *map(int, sys.argv[3:]))
    else:
        main(*map(int, sys.argv[1:]))
