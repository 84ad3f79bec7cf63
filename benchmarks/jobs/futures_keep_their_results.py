"""A pool decodes volumes to be reduced to a number. A dict of futures keeps them all, until a request fails."""

import sys
from concurrent.futures import ThreadPoolExecutor

import torch
from cap import DEVICE, leave

EXPECT = {"kind": "oom", "cause": "leak|held_past_use", "status": 1, "culprit_in": ["concurrent/futures/"]}
FIXED = "--fixed" in sys.argv
SCANS, AHEAD = 200, 2


def decode(scan):
    return torch.rand(64, 128, 128, device=DEVICE).mul_(scan)  # <- culprit


def main():
    brightness, pending = [], {}
    with ThreadPoolExecutor(1) as pool:
        pool.submit(decode, 0).result()
        leave(400)
        for scan in range(SCANS + AHEAD):
            if scan < SCANS:
                pending[scan] = pool.submit(decode, scan)  # <- culprit
            if scan >= AHEAD:
                future = pending.pop(scan - AHEAD) if FIXED else pending[scan - AHEAD]
                brightness.append(future.result().mean().item())
    print(f"{max(brightness):.1f}")


main()
