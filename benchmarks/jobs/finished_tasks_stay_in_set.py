"""An asyncio worker keeps its background tasks in a set and never discards them. Each done task holds its result."""

import asyncio
import sys

import numpy as np
from scipy import signal

EXPECT = {"kind": "growth"}
FIXED = "--fixed" in sys.argv


class Worker:
    def __init__(self):
        self.background = set()
        self.loudest = 0.0

    async def analyse(self, clip):
        _, _, spectrum = await asyncio.to_thread(signal.spectrogram, clip, nperseg=512)
        self.loudest = max(self.loudest, float(spectrum.max()))
        return spectrum  # <- culprit

    def accept(self, clip):
        task = asyncio.create_task(self.analyse(clip))
        self.background.add(task)  # <- culprit
        if FIXED:
            task.add_done_callback(self.background.discard)


async def serve():
    worker, rng = Worker(), np.random.default_rng(0)
    for _ in range(600):
        worker.accept(rng.standard_normal(96000))
        await asyncio.sleep(0.012)
    await asyncio.sleep(0.3)
    print(f"{worker.loudest:.2f}")


asyncio.run(serve())
