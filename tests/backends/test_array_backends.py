import json

import numpy as np
import pytest
import torch
from support import MIB, kept_by, needs, run_letgo

import letgo


def shared(borrow):
    def make():
        tensor = torch.ones(MIB, dtype=torch.uint8)
        return tensor, borrow(tensor)

    return make


def lent_by_numpy():
    array = np.ones(MIB, np.uint8)
    return array, torch.from_numpy(array), torch.from_dlpack(array)


def boxed():
    box = np.empty(2, dtype=object)
    box[0] = np.ones(MIB, np.uint8)
    return box


@pytest.mark.parametrize(
    "make",
    [
        lambda: np.ones(MIB, np.uint8),
        lambda: np.ones(MIB, np.uint8)[:4][::2],
        lambda: {"only": (np.ones(MIB, np.uint8),)},
        lambda: np.frombuffer(bytearray(MIB), np.uint8),
        lambda: np.ones(MIB, np.uint8).view(np.recarray),
        boxed,
        shared(torch.Tensor.numpy),
        shared(np.from_dlpack),
        lent_by_numpy,
    ],
    ids=["plain", "view", "untracked", "bytearray", "subclass", "object", "numpy()", "dlpack", "from_numpy"],
)
def test_a_numpy_buffer_is_counted_once(make):
    make()
    assert kept_by(make) == pytest.approx(MIB, abs=64)


PARTS = {
    "row": lambda: np.ones(MIB // 8, "f4,i4")[0],
    "record": lambda: np.ones(MIB // 8, "f4,i4").view(np.recarray)[0],
    "numpy over bytes": lambda: np.frombuffer(bytes(MIB), np.uint8, count=4),
    "numpy over a bytearray": lambda: np.frombuffer(bytearray(MIB), np.uint8, count=4),
    "torch over a bytearray": lambda: torch.frombuffer(bytearray(MIB), dtype=torch.uint8, count=4),
    "torch over a memoryview": lambda: torch.frombuffer(memoryview(bytearray(MIB))[:4], dtype=torch.uint8),
    "from_numpy": lambda: torch.from_numpy(np.ones(MIB, np.uint8)[:4]),
    "as_tensor": lambda: torch.as_tensor(np.ones((MIB // 4, 4), np.uint8)[7]),
    "there and back": lambda: torch.from_numpy(torch.ones(MIB, dtype=torch.uint8).numpy()[:4]),
}


@pytest.mark.parametrize("make", PARTS.values(), ids=PARTS)
@pytest.mark.slow
def test_a_part_that_borrows_its_memory_keeps_the_whole(make):
    kept = [make()]
    with letgo.scope() as block:
        kept.append(make())
    (finding,) = block.report.findings
    assert (finding.bytes_held, finding.bytes_freed_by_cut) == (MIB, MIB), str(block.report)
    assert "keeps a buffer of 1.0 MiB" in finding.details[0]


def test_a_flat_iterator_keeps_its_array():
    assert kept_by(lambda: np.ones(MIB, np.uint8).flat) == MIB


def test_a_tensor_over_a_mapped_file_is_counted_once(tmp_path):
    assert kept_by(lambda: torch.from_numpy(np.memmap(tmp_path / "data", np.uint8, "w+", shape=MIB))) == MIB


def test_a_broadcast_may_claim_more_bytes_than_there_are_addresses():
    assert kept_by(lambda: torch.ones(MIB, dtype=torch.uint8).view(torch.int64)[0].expand(1 << 31, 1 << 31)) == MIB


def test_a_mapped_file_is_not_memory(tmp_path):
    assert kept_by(lambda: np.memmap(tmp_path / "data", np.uint8, "w+", shape=MIB)) == 0


PROGRAM = """
import {module} as arrays
import torch
KEPT = []
class Owner: ...
def make():
    return arrays.ones(1 << 20, "float32") + 1
def grows():
    KEPT.append(make())
def cycles():
    owner = Owner()
    owner.array = make()
    owner.itself = owner
def shares():
    array = make()
    KEPT.append((array, torch.from_dlpack(array)))
def fixed():
    float(make().sum())
"""


@pytest.mark.parametrize(
    ("module", "device"),
    [
        pytest.param("jax.numpy", "cpu", marks=pytest.mark.slow),
        pytest.param("jax.numpy", "cuda:0", marks=pytest.mark.gpu),
        pytest.param("cupy", "cuda:0", marks=pytest.mark.gpu),
    ],
)
@pytest.mark.parametrize(
    ("function", "kind", "line"),
    [("grows", "growth", 9), ("cycles", "cycle", 13), ("shares", "growth", 16), ("fixed", "", 0)],
)
def test_a_leak_of_another_librarys_arrays_is_named(tmp_path, module, device, function, kind, line):
    needs(module.partition(".")[0])
    program = PROGRAM.format(module=module)
    (tmp_path / "job.py").write_text(program if function == "shares" else program.replace("import torch", ""))
    env = {"JAX_PLATFORMS": device.partition(":")[0], "XLA_PYTHON_CLIENT_PREALLOCATE": "false"}
    done = run_letgo("check", f"{tmp_path}/job.py:{function}", "--format", "json", env=env)
    assert done.returncode == bool(kind), done.stdout + done.stderr
    errors = [finding for finding in json.loads(done.stdout)["findings"] if finding["severity"] == "error"]
    found = [(f["kind"], f["device"], f["bytes_per_call"], f["culprits"][0]["line"]) for f in errors]
    assert found == [(kind, device, 4 * MIB, line)] * bool(kind)
