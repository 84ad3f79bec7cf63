"""A worker waiting for its next job still has the previous one in a local variable.
fixed() never binds the job in the waiting frame."""

import functools
import os
import queue
import threading

import torch

DEVICE = os.environ.get("CASE_DEVICE", "cpu")
EXPECT = {
    "kind": "retained",
    "bytes_per_call": 0,
    "bytes_held": 4194304,
    "freed_by_gc": False,
    "through": "local of a waiting thread's frame",
}


def write_snapshots(jobs):
    while True:
        snapshot = jobs.get()  # <- culprit
        snapshot.sum()
        jobs.task_done()


def write_snapshots_unbound(jobs):
    while True:
        jobs.get().sum()
        jobs.task_done()


@functools.cache
def queue_for(worker):
    jobs = queue.Queue()
    threading.Thread(target=worker, args=(jobs,), daemon=True).start()
    return jobs


def leaky():
    jobs = queue_for(write_snapshots)
    jobs.put(torch.ones(1024, 1024, device=DEVICE))
    jobs.join()


def fixed():
    jobs = queue_for(write_snapshots_unbound)
    jobs.put(torch.ones(1024, 1024, device=DEVICE))
    jobs.join()
