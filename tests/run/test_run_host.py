"""The host's account, and rises in the resident size that no array or Python object shows."""

import ctypes.util
import sys

import pytest
from jobs import Job
from support import MIB, needs, slow

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="reads /proc")

MALLOCS = ["c", slow("jemalloc"), slow("tcmalloc_minimal")]
PARTS = """
import ctypes, mmap, subprocess, sys, letgo, numpy

libc = ctypes.CDLL(None)
libc.malloc.restype = ctypes.c_void_p
size = int(sys.argv[1]) << 20
texts = [f"{number:0143}" for number in range(size // 200)]
array, untouched = numpy.ones(2 * size, "u1"), numpy.empty(20 * size, "u1")
for _ in range(3 * size >> 16):
    ctypes.memset(libc.malloc(1 << 16), 1, 1 << 16)
shared = mmap.mmap(-1, 4 * size + 1)
numpy.frombuffer(shared, "u1")[:] = 1
code = f"kept = b'x' * {5 * size}; print(flush=True); input()"
child = subprocess.Popen([sys.executable, "-I", "-c", code], stdin=subprocess.PIPE, stdout=subprocess.PIPE)
child.stdout.readline()
letgo.step()
print(int(open("/proc/self/statm").read().split()[1]) * mmap.PAGESIZE)
child.communicate(b"\\n")
"""


def preloading(malloc):
    if malloc == "c":
        return {}
    return {"LD_PRELOAD": ctypes.util.find_library(malloc) or pytest.skip(f"needs lib{malloc}")}


@pytest.mark.parametrize("malloc", MALLOCS)
def test_the_account_adds_up_and_each_part_is_on_its_line(tmp_path, malloc):
    small, large = (Job(tmp_path, PARTS).run(size, env=preloading(malloc)) for size in (0, 32))
    account = large.report["account"]["cpu"]
    children = "child processes, by proportional size"
    assert sum(account["lines"].values()) - account["lines"][children] == account["resident"]
    assert account["resident"] == pytest.approx(int(large.stdout), abs=16 * MIB)
    before = small.report["account"]["cpu"]["lines"]
    gained = {name: (size - before.get(name, 0)) / (32 * MIB) for name, size in account["lines"].items()}
    wanted = {"Python objects": 1, "reachable": 2, "malloc, in use": 3, "shared memory": 4, children: 5}
    if malloc == "jemalloc":  # it pads each large block with a page, and keeps what is freed for some seconds
        assert gained.pop("malloc, free but not returned") < 1
    assert gained == pytest.approx(dict.fromkeys(gained, 0) | wanted, abs=0.35)


MAPS = """
import mmap, sys, letgo

open_maps = []
for _ in range(150):
    scratch = mmap.mmap(-1, 2 << 20)
    scratch.write(bytes(2 << 20))
    open_maps.append(scratch)  # <- culprit
    if "--healthy" in sys.argv:
        scratch.close()
    letgo.step()
"""


@pytest.mark.slow
def test_kept_mappings_fail_and_closed_ones_pass(tmp_path):
    job = Job(tmp_path, MAPS)
    (finding,) = job.run().errors
    assert finding["bytes_per_call"] == pytest.approx(2 * MIB, rel=0.1) and job.blames_the_line(finding)
    assert job.run("--healthy").report["verdict"] == "pass"


@pytest.mark.parametrize("malloc", MALLOCS[1:])
def test_a_native_leak_fails_under_another_malloc(tmp_path, malloc):
    source = """
    import ctypes, letgo

    libc = ctypes.CDLL(None)
    libc.malloc.restype = ctypes.c_void_p
    for _ in range(300):
        ctypes.memset(libc.malloc(1 << 20), 1, 1 << 20)  # <- culprit
        letgo.step()
    """
    job = Job(tmp_path, source)
    (finding,) = job.run(env=preloading(malloc)).errors
    assert finding["bytes_per_call"] == pytest.approx(MIB, rel=0.1) and job.blames_the_line(finding)


@pytest.mark.slow
def test_jax_compiling_at_each_step_fails(tmp_path):
    needs("jax")
    source = """
    import sys, jax, letgo, numpy

    @jax.jit
    def score(tokens):
        return jax.nn.softmax(jax.numpy.tanh(tokens[:, None] * tokens)).sum()

    for step in range(100):
        score(numpy.ones(64 if "--padded" in sys.argv else 8 + step, "f4")).block_until_ready()
        letgo.step()
    """
    job = Job(tmp_path, source)
    assert job.run().report["verdict"] == "fail"
    assert job.run("--padded").report["verdict"] == "pass"


@pytest.mark.slow
def test_small_blocks_that_pin_the_holes_of_large_ones_fail(tmp_path):
    needs("torch")
    source = """
    import time, letgo, torch

    scores = []
    for _ in range(400):
        scores.append(torch.rand(128, 4096).amax(1))  # <- culprit
        time.sleep(0.01)
        letgo.step()
    print(int(open("/proc/self/statm").read().split()[1]) >> 8)
    """
    job = Job(tmp_path, source)
    done = job.run()
    if int(done.stdout) < 600:
        pytest.skip("this malloc used the holes again")
    (finding,) = done.errors
    assert "stays free in malloc's heap" in " ".join(finding["details"]) and job.blames_the_line(finding)


FILLS = {
    "a buffer that was made beforehand": "rows = numpy.empty((200, 1 << 18))",
    "a mapping that was made beforehand": "rows = numpy.frombuffer(mmap.mmap(-1, 200 << 21)).reshape(200, -1)",
    "a mapped file": "rows = numpy.memmap('rows', float, 'w+', shape=(200, 1 << 18))",
}


@pytest.mark.parametrize("case", [next(iter(FILLS)), *map(slow, list(FILLS)[1:])])
def test_filling_what_has_an_end_passes(tmp_path, case):
    source = f"import mmap, letgo, numpy\n{FILLS[case]}\nfor row in rows:\n    row[:] = 1\n    letgo.step()\n"
    assert Job(tmp_path, source).run().report["verdict"] == "pass"


@pytest.mark.slow
def test_a_child_that_letgo_does_not_run_in_is_judged_by_its_size(tmp_path):
    source = """
    import subprocess, sys, time, letgo

    code = "import sys; kept = [(b'x' * (1 << 20), print(flush=True)) for line in sys.stdin]"
    with subprocess.Popen([sys.executable, "-I", "-c", code], stdin=subprocess.PIPE, stdout=subprocess.PIPE) as child:
        for _ in range(300):
            child.stdin.write(b"\\n"), child.stdin.flush(), child.stdout.readline()
            time.sleep(0.01)
            letgo.step()
        child.stdin.close()
    """
    (finding,) = Job(tmp_path, source).run().errors
    assert "in the child process" in finding["summary"] and finding["bytes_per_call"] == pytest.approx(MIB, rel=0.1)
