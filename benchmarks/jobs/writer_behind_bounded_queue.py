"""An upscaler hands frames to a slower writer thread. The queue between them fills to its maxsize, and drains last."""

import queue
import threading
import time
import zlib

import torch
from cap import DEVICE
from torch import nn

EXPECT = {"kind": "clean"}

upscaler = nn.Sequential(nn.Conv2d(3, 12, 3, padding=1), nn.PixelShuffle(2)).to(DEVICE).eval()
frames = queue.Queue(maxsize=200)


def write():
    checksum = 0
    while (frame := frames.get()) is not None:
        checksum = zlib.crc32(frame.tobytes(), checksum)
        time.sleep(0.016)
    print(checksum)


writer = threading.Thread(target=write)
writer.start()
with torch.no_grad():
    for _ in range(560):
        time.sleep(0.005)
        frames.put(upscaler(torch.rand(1, 3, 128, 128, device=DEVICE)).cpu().numpy())
frames.put(None)
writer.join()
