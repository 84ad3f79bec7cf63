"""A timeout is left on the event loop with the request as its argument. fixed() cancels it."""

import asyncio
import os

import torch

DEVICE = os.environ.get("CASE_DEVICE", "cpu")
EXPECT = {
    "kind": "growth",
    "bytes_per_call": 4194304,
    "bytes_held": 0,
    "freed_by_gc": False,
    "through": "timer never cancelled",
}
LOOP = asyncio.new_event_loop()


async def serve(cancel):
    request = torch.ones(1024, 1024, device=DEVICE)
    timeout = LOOP.call_later(3600, print, request)  # <- culprit
    await asyncio.sleep(0)
    if cancel:
        timeout.cancel()


def leaky():
    LOOP.run_until_complete(serve(cancel=False))


def fixed():
    LOOP.run_until_complete(serve(cancel=True))
