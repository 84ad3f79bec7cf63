"""Times `letgo lint` on installed packages against parsing alone, and draws the hits that are labelled.

python benchmarks/lint.py speed torch
python benchmarks/lint.py sample torch transformers
"""

import argparse
import ast
import contextlib
import importlib.util
import json
import random
import resource
import subprocess
import sys
import time
import warnings
from pathlib import Path

SEED, SIZE = 0, 50


def folder_of(package: str) -> Path:
    spec = importlib.util.find_spec(package)
    if spec is None or spec.origin is None:
        sys.exit(f"{package} is not installed")
    return Path(spec.origin).parent


def hits_in(folder: Path) -> list[tuple[str, int, str]]:
    command = [sys.executable, "-m", "letgo", "lint", "--format", "json", folder.name]
    done = subprocess.run(command, cwd=folder.parent, stdout=subprocess.PIPE, check=False)
    found = json.loads(done.stdout)["diagnostics"]
    return [(one["file"], one["line"], one["rule"]) for one in found if one["rule"] != "LG000"]


def speed(folder: Path) -> None:
    files = sorted(folder.rglob("*.py"))
    warnings.simplefilter("ignore")
    start = time.process_time()
    for file in files:
        with contextlib.suppress(SyntaxError):
            ast.parse(file.read_bytes())
    parsing = time.process_time() - start
    start, before = time.monotonic(), sum(resource.getrusage(resource.RUSAGE_CHILDREN)[:2])
    hits = hits_in(folder)
    wall, cpu = time.monotonic() - start, sum(resource.getrusage(resource.RUSAGE_CHILDREN)[:2]) - before
    print(f"{folder.name}: {len(files)} files, {len(hits)} hits, {wall:.1f} s wall, {cpu:.1f} s CPU")
    print(f"{cpu / parsing:.1f} times the CPU time of ast.parse")


def sample(folders: list[Path]) -> None:
    hits = sorted(hit for folder in folders for hit in hits_in(folder))
    print(f"{len(hits)} hits", file=sys.stderr)
    for hit in sorted(random.Random(SEED).sample(hits, min(SIZE, len(hits)))):
        print(*hit, sep="\t")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("task", choices=["speed", "sample"])
    parser.add_argument("folders", metavar="PACKAGE", type=folder_of, nargs="+")
    args = parser.parse_args()
    if args.task == "sample":
        sample(args.folders)
    else:
        for folder in args.folders:
            speed(folder)


if __name__ == "__main__":
    main()
