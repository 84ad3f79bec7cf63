"""Runs a script and prints the most that malloc had in use, beyond its imports, in each tenth of the run.

python benchmarks/malloc_curve.py SCRIPT [ARGUMENT ...]. It needs glibc 2.33, and uses nothing of letgo.
"""

import ast
import ctypes
import runpy
import sys
import threading
import time
from pathlib import Path

PARTS, SAMPLE_SECONDS = 10, 0.005


class Mallinfo(ctypes.Structure):
    _fields_ = tuple(
        (name, ctypes.c_size_t)
        for name in "arena ordblks smblks hblks hblkhd usmblks fsmblks uordblks fordblks keepcost".split()  # noqa: SIM905
    )


mallinfo2 = ctypes.CDLL(None).mallinfo2
mallinfo2.restype = Mallinfo


def bytes_in_use() -> int:
    info = mallinfo2()
    return info.uordblks + info.hblkhd


def main() -> None:
    del sys.argv[0]
    script = Path(sys.argv[0]).resolve()
    sys.path[0] = str(script.parent)
    for node in ast.parse(script.read_text()).body:
        if isinstance(node, ast.Import | ast.ImportFrom):
            exec(ast.unparse(node), {})
    samples, done = [bytes_in_use()], threading.Event()

    def sample() -> None:
        while not done.wait(SAMPLE_SECONDS):
            samples.append(bytes_in_use())

    threading.Thread(target=sample).start()
    start = time.process_time()
    try:
        runpy.run_path(str(script), run_name="__main__")
    finally:
        done.set()
        count = len(samples)
        parts = (samples[count * part // PARTS : count * (part + 1) // PARTS + 1] for part in range(PARTS))
        curve = "".join(f"{(max(part) - samples[0]) >> 20:5}" for part in parts)
        print(f"{curve} MiB in {time.process_time() - start:.1f} CPU seconds")


if __name__ == "__main__":
    main()
