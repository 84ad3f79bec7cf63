"""Wrote this folder's files with commit 3320aff. They are never written again: a later format gets its own folder.

    python record.py CHECKOUT

Captures name the files of Python and of letgo, so this ran in /tmp/project, with the system's Python and a virtual
environment there that had letgo, torch 2.13, NumPy and pytest. The ledgers come from CHECKOUT's simulated driver.
"""

import json
import os
import shutil
import subprocess
import sys
from pathlib import Path

import letgo

HERE = Path(__file__).resolve().parent
SOURCES = ("simulator.c", "programs.c", "torch_allocator.c", "cuda_calls.py")


def python(*words, status=0, **env):
    done = subprocess.run([sys.executable, *words], env=os.environ | env, stdout=subprocess.PIPE, text=True)
    assert done.returncode == status, done.stdout
    return done.stdout


def record_captures(name):
    import leaks

    from letgo._session.check import check
    from letgo._session.scope import Block

    # `check` and `scope` store nothing, but hand each capture to a sieve.
    captures = []

    def keep(capture):
        captures.append(capture)
        return capture

    if name == "check":
        check(leaks.growth, calls=12, sift=keep)
    elif name == "scope":
        block = Block(False, keep)
        leaks.cycle()
        block.close()
    else:
        with letgo.scope():  # holds the collector off
            leaks.cycle()
            leaks.growth()
            keep(letgo.capture())
    Path(name).mkdir()
    for number, capture in enumerate(captures):
        letgo.save(capture, f"{name}/{number}.letgo")


def build_simulator(checkout):
    """The environment in which programs use it."""
    for source in (*(checkout / "tests/ledger" / name for name in SOURCES), *checkout.glob("native/ledger/*.h")):
        shutil.copy(source, ".")
    for words in (
        "-shared -fPIC -Wl,-soname,libcuda.so.1 simulator.c -ldl -o libcuda.so.1",
        "-shared -fPIC torch_allocator.c -o libc10_cuda.so",
        "programs.c libc10_cuda.so libcuda.so.1 -ldl -o programs",
    ):
        subprocess.run(["cc", "-g", "-pthread", "-I.", *words.split()], check=True)
    for name in "libcupti.so.13", "libnvidia-ml.so.1":
        Path(name).symlink_to("libcuda.so.1")
    return {"LD_LIBRARY_PATH": os.getcwd(), "LETGO_CUPTI": os.path.abspath("libcupti.so.13")}


def report(folder, status):
    return json.loads(python("-m", "letgo", "report", folder, "--format", "json", status=status))


def main(checkout):
    shutil.copytree(HERE / "project", ".", dirs_exist_ok=True, ignore=shutil.ignore_patterns("*.toml", "*.txt"))
    for name in "check", "scope", "capture":
        python(__file__, "--captures", name, PYTHONPATH=os.getcwd())
    simulated = build_simulator(checkout)
    python("-m", "letgo", "run", "--folder", "leak", "jobs.py", "leak")
    python("-m", "letgo", "run", "--folder", "oom", "jobs.py", "oom", status=1)
    python("-m", "letgo", "run", "--folder", "native", "jobs.py", "native", **simulated)
    python("-m", "letgo", "exec", "--folder", "ledger", "--", "./programs", "late_finalizer", **simulated)
    python("-m", "pytest", "suite.py", "--letgo", "--letgo-baseline=known-leaks.txt", "--letgo-update-baseline")
    reports = {name: report(name, 1) for name in ("check", "scope", "capture", "leak", "oom", "native", "ledger")}
    for name in reports:
        shutil.copytree(name, HERE / name)

    suppressed = [reports["scope"]["findings"][0]["fingerprint"], "jobs.py"]
    Path("pyproject.toml").write_text(f"[tool.letgo]\nsuppress = {json.dumps(suppressed)}\n")
    reports |= {f"{name}, suppressed": report(name, 0) for name in ("scope", "leak")}
    for name in "known-leaks.txt", "pyproject.toml":
        shutil.copy(name, HERE / "project")
    (HERE / "reports.json").write_text(json.dumps(reports, indent=1) + "\n")


if __name__ == "__main__":
    record_captures(sys.argv[2]) if sys.argv[1] == "--captures" else main(Path(sys.argv[1]))
