"""Gives damaged files to `letgo report`, which must answer or refuse in one line, and quickly.

    python benchmarks/fuzz.py snapshot|capture [CASES] [FIRST_SEED]

Each case is made from its seed alone. The files that fail are kept in the current folder.
"""

import contextlib
import copy
import gzip
import io
import json
import pickle
import random
import signal
import subprocess
import sys
import tempfile
import time
from collections import Counter
from pathlib import Path

from letgo._cli.main import main as letgo

TESTS = Path(__file__).resolve().parent.parent / "tests"
HANG_SECONDS = 20
NUMBERS = [0, 1, -1, 2, 255, 512, 1 << 20, (1 << 31) - 1, 1 << 32, 1 << 55, 1 << 63, 1 << 64, -(1 << 63), 10**400]
ODD = [None, True, 0.5, float("nan"), float("inf"), "", "\0", "\ud800", "</script>\x1b[2J", "x" * 5000, [], [[]], {}]


class Hang(BaseException):
    pass


def damage_bytes(content, rng):
    content = bytearray(content)
    for _ in range(rng.choice([1, 1, 2, 8])):
        at, source, size = rng.randrange(len(content) + 1), rng.randrange(len(content) + 1), rng.choice([1, 4, 300])
        content[at : at + rng.choice([0, size])] = rng.choice([b"", rng.randbytes(size), content[source:][:size]])
    return bytes(content[: rng.randrange(len(content) + 1)] if rng.random() < 0.1 else content)


def damage_values(root, rng):
    """Most changes keep the type, since only those get past the reader and into the analysis."""
    for _ in range(rng.choice([1, 1, 3, 10])):
        child = root
        while isinstance(child, dict | list) and child and (child is root or rng.random() < 0.93):
            parent = child
            keys = list(parent) if isinstance(parent, dict) else range(len(parent))
            key = rng.choice(keys)
            child = parent[key]
        if not root:
            break
        if rng.random() < 0.15:
            parent[key] = copy.deepcopy(rng.choice(ODD + NUMBERS))
        elif rng.random() < 0.1:
            del parent[key]
        elif type(child) is int:
            parent[key] = rng.choice([child + 1, child - 1, child * 2, child // 2, rng.choice(NUMBERS)])
        elif isinstance(child, list):
            cut = rng.randrange(len(child) + 1)
            parent[key] = rng.choice([child[:cut], child[cut:], child[::-1], child + child[cut:], child[::2]])
        else:
            parent[key] = copy.deepcopy(parent[rng.choice(keys)])
    return root


def snapshot_cases(folder):
    samples = [gzip.decompress(file.read_bytes()) for file in sorted(TESTS.glob("snapshots/data/*.pickle.gz"))]

    def case(rng):
        sample, way = rng.choice(samples), rng.random()
        if way < 0.1:
            damaged = damage_bytes(gzip.compress(sample, 1, mtime=0), rng)
        elif way < 0.35:
            damaged = damage_bytes(sample, rng)
        else:
            damaged = pickle.dumps(damage_values(pickle.loads(sample), rng), rng.choice([2, 4]))
        return {"damaged.pickle": damaged} | ({"whole.pickle": sample} if rng.random() < 0.2 else {})

    return case


def capture_cases(folder):
    subprocess.run([sys.executable, TESTS / "snapshots/captured_job.py", folder], check=True)
    samples = [file.read_bytes() for file in sorted(folder.glob("*.letgo"))]

    def case(rng):
        share = rng.choice([0, 0, 0.7])
        files = {f"{number}.letgo": sample for number, sample in enumerate(samples) if rng.random() < share}
        number, way = rng.randrange(len(samples)), rng.random()
        header, _, packed = samples[number].partition(b"\n")
        if way < 0.1:
            return files | {f"{number}.letgo": damage_bytes(samples[number], rng)}
        text = gzip.decompress(packed)
        if way < 0.25:
            text = damage_bytes(text, rng)
        else:
            data = json.loads(text)
            damage_values(rng.choice([data, data["graph"], data["graph"]]), rng)
            text = json.dumps(data).encode()
        return files | {f"{number}.letgo": header + b"\n" + gzip.compress(text, 1)}

    return case


def outcome_of(paths, form):
    def hang(*_):
        raise Hang

    errors = io.StringIO()
    signal.signal(signal.SIGALRM, hang)
    signal.alarm(HANG_SECONDS)
    try:
        with contextlib.redirect_stderr(errors):
            status = letgo(["report", *map(str, paths), "--format", form, "--output", f"{paths[0]}.out"])
    except Hang:
        return "hang", ""
    finally:
        signal.alarm(0)
    if status in (0, 1, 3):
        return "answered", ""
    return "refused" if status == 2 and errors.getvalue().count("\n") == 1 else "crash", errors.getvalue()


def main(kind, cases="5000", first="0"):
    outcomes, slowest = Counter(), 0.0
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        case = {"snapshot": snapshot_cases, "capture": capture_cases}[kind](folder)
        for seed in range(int(first), int(first) + int(cases)):
            rng = random.Random(seed)
            files = case(rng)
            for file, content in files.items():
                (folder / file).write_bytes(content)
            start = time.monotonic()
            outcome, message = outcome_of([folder / file for file in files], rng.choice(["text", "json", "html"]))
            slowest = max(slowest, time.monotonic() - start)
            outcomes[outcome] += 1
            if outcome in ("crash", "hang"):
                print(f"seed {seed}: {outcome}", *message.splitlines()[-5:-1], sep="\n", flush=True)
                for file, content in files.items():
                    Path(f"seed{seed}-{file}").write_bytes(content)
    print(f"{kind}: {dict(outcomes)}; the slowest took {slowest:.1f} s")
    return int(bool(outcomes["crash"] or outcomes["hang"]))


if __name__ == "__main__":
    sys.exit(main(*sys.argv[1:]))
