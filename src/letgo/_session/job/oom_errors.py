"""Reads the exceptions that libraries raise when they run out of memory."""

import errno
import re
from typing import NamedTuple

from letgo._capture.labels import class_label, lineage

_ON_HOST = re.compile(
    r"DefaultCPUAllocator: (can't allocate|not enough) memory|^std::bad_alloc$|Cannot allocate memory \(12\)"
    r"|RESOURCE_EXHAUSTED: Out of memory allocating|_HOST_ALLOCATION_FAILED"  # XLA words a GPU's differently
)
_ON_DEVICE = re.compile(
    r"(CUDA|HIP)( (driver )?error:|\]:)? out of memory|Allocation on device .*\(out of memory\)"
    r"|RESOURCE_EXHAUSTED: .*(Out of memory|Failed to allocate)"
    r"|\bCU[A-Z_]+_ALLOC(ATION)?_FAILED|cudaErrorMemoryAllocation|CUDA_ERROR_OUT_OF_MEMORY|Cuda failure .*out of memory"
)
_OTHER_ACCELERATOR = re.compile(r"\b([A-Z]PU|MPS backend|MTIA) out of memory")
_AMOUNT = r"\s*(\d[\d,]*\.?\d*) ?(?:bytes|B\b|([KMGTPE])iB)"
_REQUESTED = re.compile(rf"(?:allocate(?: request for)?|allocating|mmap|Requested(?: size)?\s*:){_AMOUNT}")
_FREE = re.compile(rf"(?:of which|Free \(according to CUDA\):){_AMOUNT}")
_CAP = re.compile(rf"limit set to:{_AMOUNT}")
_INDEX = re.compile(r"\b(?:GPU[ _]|on device (?:ordinal )?)(\d+)")
_QUOTED = re.compile(r"Traceback \(most recent call last\)")
_FROM_THREAD = re.compile(r"Caught \w+ in (replica|pin memory thread)")
_LIBRARIES = {"torch": "torch", "cupy": "cupy", "cupy_backends": "cupy", "jax": "jax", "jaxlib": "jax"}
_MOST = 1 << 64


class OomError(NamedTuple):
    """What the error says. Each figure is None where it does not."""

    on_host: bool
    requested: int | None
    gpu: int | None = None  # its index
    library: str = ""
    free: int | None = None
    cap: int | None = None


def read_oom(error: BaseException) -> OomError | None:
    """None for any other error, and for one that only passes on what happened on another process's GPU."""
    labels = [class_label(kind) for kind in lineage(type(error))]
    kinds = {(label.module.partition(".")[0], label.name) for label in labels}
    text = " ".join(word for word in error.args if type(word) is str)
    if isinstance(error, MemoryError):
        text = text or str(error)  # NumPy and CuPy word it only when asked
    requested = _amount(_REQUESTED, text)
    if _ON_HOST.search(text) or kinds & {("ray", "OutOfMemoryError"), ("ray", "RayOutOfMemoryError")}:
        return OomError(True, requested)
    of_gpu = kinds & {("torch", "OutOfMemoryError"), ("cupy", "OutOfMemoryError")}
    if _ON_DEVICE.search(text) or (of_gpu and not _OTHER_ACCELERATOR.search(text)):
        if ("ray", "RayTaskError") in kinds or _is_relayed(error, text):
            return None
        index = _INDEX.search(text)
        library = next((_LIBRARIES[package] for package, _ in sorted(kinds) if package in _LIBRARIES), "")
        return OomError(
            False, requested, int(index[1]) if index else None, library, _amount(_FREE, text), _amount(_CAP, text)
        )
    if isinstance(error, MemoryError) or (isinstance(error, OSError) and error.errno == errno.ENOMEM):
        return OomError(True, requested)
    return None


def _is_relayed(error: BaseException, text: str) -> bool:
    """Launchers and loaders quote the worker's traceback, and process pools give it as the cause."""
    if class_label(type(error.__cause__)).name.endswith("RemoteTraceback"):
        return True
    return bool(_QUOTED.search(text)) and not _FROM_THREAD.match(text)


def _amount(pattern: re.Pattern[str], text: str) -> int | None:
    match = pattern.search(text)
    if not match:
        return None
    return int(min(float(match[1].replace(",", "")) * 1024 ** " KMGTPE".index(match[2] or " "), _MOST))
