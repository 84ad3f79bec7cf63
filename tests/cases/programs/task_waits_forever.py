"""A task waits for an event that is never set, with a tensor in a local. fixed() cancels the task."""

import asyncio
import os

import torch

DEVICE = os.environ.get("CASE_DEVICE", "cpu")
EXPECT = {
    "kind": "growth",
    "bytes_per_call": 4194304,
    "bytes_held": 0,
    "freed_by_gc": False,
    "through": "task waits forever",
}
LOOP = asyncio.new_event_loop()
READY = asyncio.Event()


async def stream(cache):
    await READY.wait()  # <- culprit
    return cache.sum()


async def serve(cancel):
    task = LOOP.create_task(stream(torch.ones(1024, 1024, device=DEVICE)))  # <- culprit
    await asyncio.sleep(0)
    if cancel:
        task.cancel()
        await asyncio.wait([task])


def leaky():
    LOOP.run_until_complete(serve(cancel=False))


def fixed():
    LOOP.run_until_complete(serve(cancel=True))
