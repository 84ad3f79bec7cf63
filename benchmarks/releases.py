"""Four leaks in released packages, for accuracy.py: a workload for each, and the releases to run it in."""

import importlib
import re
import subprocess
import sys
from pathlib import Path
from typing import NamedTuple

import torch

BYTES = 4 << 20  # that each workload loses
MACROS: list[object] = []


class Leak(NamedTuple):
    module: str  # imported before anything is measured
    lines: tuple[tuple[str, int], ...]  # the culprits
    once: bool = False
    leaky: str = ""  # a requirement; none for the installed torch
    fixed: str = ""
    needs: tuple[str, ...] = ()
    # CUDA libraries that must load although nothing calls them, each with the pattern of its symbols.
    stubs: tuple[tuple[str, str], ...] = ()


def cute_dsl() -> None:
    """The decorator keeps its frame in a local, and so its callers' frames."""
    activations = torch.ones(BYTES // 4)  # noqa: F841

    @sys.modules["cutlass.cute"].kernel
    def empty() -> None:
        pass


def tvm_ffi_error() -> None:
    """`get` catches an error from C++, whose traceback leads back to it."""
    activations = torch.ones(BYTES // 4)  # noqa: F841
    sys.modules["tvm_ffi"].Map({"present": 1}).get("absent", 0)


def tilelang_globals() -> None:
    """A macro has a copy of the globals, with those that are deleted later."""
    globals()["batch"] = torch.ones(BYTES // 4)

    @sys.modules["tilelang.language"].macro
    def fill(buffer):  # type: ignore[no-untyped-def]  # TileLang reads annotations
        buffer[0] = 1

    MACROS.append(fill)
    del globals()["batch"]


def torch_checkpoint() -> None:
    """The first call imports dynamo, and a frame of that import keeps itself."""
    activations = torch.ones(BYTES // 4)  # noqa: F841
    torch.utils.checkpoint.checkpoint(torch.sin, torch.zeros(2, requires_grad=True), use_reentrant=False)


def _line_of_fx_wrap() -> tuple[str, int]:
    """No release is pinned for this one, and the line moves between them."""
    file = importlib.import_module("torch.fx._symbolic_trace").__file__ or ""
    lines = enumerate(Path(file).read_text().splitlines(), 1)
    return file, next(number for number, text in lines if "= inspect.currentframe()" in text)


LEAKS = {
    cute_dsl: Leak(
        "cutlass.cute",
        (("cutlass/cutlass_dsl/cutlass.py", 1596),),
        leaky="nvidia-cutlass-dsl-libs-core==4.6.0",
        fixed="nvidia-cutlass-dsl-libs-core==4.6.3",
        needs=(
            *(f"nvidia-cutlass-dsl{part}==4.6.0" for part in ("", "-libs-base", "-libs-cu12")),
            "cuda-bindings==12.9.11",
            "cuda-pathfinder==1.10.2",
        ),
    ),
    tvm_ffi_error: Leak(
        "tvm_ffi",
        tuple(("tvm_ffi/error.py", line) for line in (124, 135, 136)),
        leaky="apache-tvm-ffi==0.1.5",
        fixed="apache-tvm-ffi==0.1.6",
    ),
    tilelang_globals: Leak(
        "tilelang.language",
        (("tvm/script/parser/core/utils.py", 63),),
        leaky="tilelang==0.1.6.post2",
        fixed="tilelang==0.1.7",
        needs=("apache-tvm-ffi==0.1.6", "cloudpickle", "ml-dtypes", "psutil", "tqdm"),
        stubs=(("libcuda.so.1", "cu[A-Z]"), ("libcudart.so.12", "_*cuda[A-Z]"), ("libnvrtc.so.12", "nvrtc")),
    ),
    torch_checkpoint: Leak("torch.utils.checkpoint", (_line_of_fx_wrap(),), once=True),
}


def install(leak: Leak, requirement: str, cache: Path) -> Path:
    """The folder that has the release, with no torch or CUDA of its own."""
    folder = cache / (requirement.replace("==", "-") or "torch")
    if (folder / "installed").exists():
        return folder
    folder.mkdir(parents=True, exist_ok=True)
    if requirement:
        options = ["--quiet", "--no-deps", "--no-compile", "--upgrade", "--target", str(folder)]
        subprocess.run([sys.executable, "-m", "pip", "install", *options, requirement, *leak.needs], check=True)
    for library, pattern in leak.stubs:
        _write_stub(folder, library, pattern)
    (folder / "installed").touch()
    return folder


def _write_stub(folder: Path, library: str, pattern: str) -> None:
    """A library whose functions all return CUDA's code for a missing device."""
    undefined = subprocess.run(["nm", "-Du", *folder.rglob("*.so")], capture_output=True, text=True).stdout
    source, versions = folder / "stub.c", folder / "stub.map"
    names = sorted(set(re.findall(rf"\bU ({pattern}\w*)", undefined)))
    source.write_text("".join(f"int {name}(void) {{ return 100; }}\n" for name in names))
    versions.write_text(f"{library} {{ global: *; }};")
    linker = f"-Wl,-soname={library},--version-script={versions}"
    subprocess.run(["cc", "-shared", "-fPIC", linker, "-o", folder / library, source], check=True)
