"""Finds the ledger's shared library and CUPTI. The library is not a Python module, since any program may load it."""

import ctypes
import functools
import glob
import os
import re
import sys
from importlib.machinery import EXTENSION_SUFFIXES

from letgo._model.files import is_file, read_file

INJECTION = "CUDA_INJECTION64_PATH"
MAX_DEVICES = 64  # as in native/ledger/ledger.h
FOUND_CUPTI = "LETGO_LEDGER_CUPTI"  # the candidates of `letgo exec`, for programs that cannot search
_MAJORS = "13", "12"
_TORCH_CUDA = re.compile(rb"^cuda\b[^=\n]*= *['\"](\d+)", re.MULTILINE)
_BUILT_FOR = "jax_cuda{}_plugin", "cupy_cuda{}x-*"


def library_path() -> str | None:
    """None where it is not built: anywhere but Linux."""
    folder = os.path.dirname(os.path.dirname(os.path.dirname(os.path.abspath(__file__))))
    path = os.path.join(folder, f"_ledger{EXTENSION_SUFFIXES[0]}")
    return path if is_file(path) else None


def is_ledger(path: str) -> bool:
    return os.path.basename(path).startswith("_ledger.")


@functools.cache
def library() -> ctypes.CDLL | None:
    path = library_path()
    if path is None:
        return None
    try:
        loaded = _already_injected() or ctypes.CDLL(path)
        loaded.letgo_ledger_snapshot.restype = ctypes.c_void_p
        loaded.letgo_ledger_discard.argtypes = [ctypes.c_void_p]
        loaded.letgo_ledger_cover.argtypes = [ctypes.c_void_p, ctypes.c_size_t] * 2
        # Read at each step and collection, where giving up the GIL would cost a turn behind the other threads.
        with_gil = ctypes.PyDLL(path, handle=loaded._handle)
        vars(loaded).update({name: with_gil[name] for name in ("letgo_ledger_totals", "letgo_ledger_count_launches")})
    except (OSError, AttributeError):
        return None
    return loaded


def _already_injected() -> ctypes.CDLL | None:
    """Another install's copy, if the driver has loaded one: a process has one ledger."""
    path = os.environ.get(INJECTION, "")
    try:
        return ctypes.CDLL(path, mode=os.RTLD_NOLOAD) if is_ledger(path) else None
    except OSError:
        return None


def cupti_candidates(for_any_program: bool = False) -> str:
    """Paths with colons between them. A framework imported later gets the same copy, so this Python's comes first.

    Only the framework's major version will do: beside a second CUPTI, its profiler could be refused.
    """
    if chosen := os.environ.get("LETGO_CUPTI"):
        return chosen
    own = _frameworks_cuda()
    majors = [major for major in _MAJORS if major in own]
    majors += _MAJORS if for_any_program or not own else ()
    names = [f"libcupti.so.{major}" for major in dict.fromkeys(majors)]
    parts = "nvidia/cu13/lib", "nvidia/cuda_cupti/lib", "torch/lib"
    wheels = [f"{entry or '.'}/{part}" for entry in sys.path for part in parts]
    homes = [os.environ.get("CUDA_HOME"), os.environ.get("CUDA_PATH"), "/usr/local/cuda"]
    homes += sorted(glob.glob("/usr/local/cuda-1[23]*"), reverse=True)
    toolkits = [f"{home}/{part}" for home in homes if home for part in ("lib64", "extras/CUPTI/lib64")]
    inherited = [os.path.dirname(path) for path in os.environ.get(FOUND_CUPTI, "").split(":") if "/" in path]

    def found(folders: list[str]) -> list[str]:
        paths = (os.path.abspath(f"{folder}/{name}") for name in names for folder in folders)
        return [path for path in paths if ":" not in path and is_file(path)]

    return ":".join(dict.fromkeys([*found([*wheels, f"{sys.prefix}/lib"]), *names, *found(toolkits + inherited)]))


def _frameworks_cuda() -> list[str]:
    """The major version that torch was built for, or else those of JAX and CuPy. None of them is imported yet."""
    folders = [f"{entry or '.'}" for entry in sys.path]
    for folder in folders:
        try:
            built = _TORCH_CUDA.search(read_file(f"{folder}/torch/version.py"))
        except (OSError, ValueError):
            continue
        if built:
            return [built[1].decode()]
        break
    for name in _BUILT_FOR:
        if majors := [m for m in _MAJORS if any(glob.glob(name.format(m), root_dir=folder) for folder in folders)]:
            return majors
    return []
