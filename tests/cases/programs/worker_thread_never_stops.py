"""Each loader starts a thread that waits for ever with a batch. fixed() stops the thread."""

import os
import threading

import torch

DEVICE = os.environ.get("CASE_DEVICE", "cpu")
EXPECT = {
    "kind": "growth",
    "bytes_per_call": 4194304,
    "bytes_held": 0,
    "freed_by_gc": False,
    "through": "worker thread never stops",
}


def prefetch(batch, stop):
    stop.wait()  # <- culprit


def start():
    stop = threading.Event()
    thread = threading.Thread(
        target=prefetch, args=(torch.ones(1024, 1024, device=DEVICE), stop), daemon=True
    )  # <- culprit
    thread.start()  # <- culprit
    return thread, stop


def leaky():
    start()


def fixed():
    thread, stop = start()
    stop.set()
    thread.join()
