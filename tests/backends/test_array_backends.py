import json

import numpy as np
import pytest
import torch
from support import MIB, kept_by, run_letgo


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
        ("jax.numpy", "cpu"),
        pytest.param("jax.numpy", "cuda:0", marks=pytest.mark.gpu),
        pytest.param("cupy", "cuda:0", marks=pytest.mark.gpu),
    ],
)
@pytest.mark.parametrize(
    ("function", "kind", "line"),
    [("grows", "growth", 9), ("cycles", "cycle", 13), ("shares", "growth", 16), ("fixed", "", 0)],
)
def test_a_leak_of_another_librarys_arrays_is_named(tmp_path, module, device, function, kind, line):
    pytest.importorskip(module.partition(".")[0])
    program = PROGRAM.format(module=module)
    (tmp_path / "job.py").write_text(program if function == "shares" else program.replace("import torch", ""))
    env = {"JAX_PLATFORMS": device.partition(":")[0], "XLA_PYTHON_CLIENT_PREALLOCATE": "false"}
    done = run_letgo("check", f"{tmp_path}/job.py:{function}", "--format", "json", env=env)
    assert done.returncode == bool(kind), done.stdout + done.stderr
    errors = [finding for finding in json.loads(done.stdout)["findings"] if finding["severity"] == "error"]
    found = [(f["kind"], f["device"], f["bytes_per_call"], f["culprits"][0]["line"]) for f in errors]
    assert found == [(kind, device, 4 * MIB, line)] * bool(kind)
