"""What a stack says: the library, its function, and the lines that called it."""

import os
import re
from collections.abc import Sequence
from dataclasses import dataclass, replace
from itertools import takewhile

from letgo._model import history
from letgo._model.graph import FINALIZER, OPAQUE, Node
from letgo._model.ledger import Frame, Site
from letgo._model.places import library_of
from letgo._model.report import Culprit
from letgo._model.stacks import blamed_frames

MAX_CULPRITS, MAX_CHAIN = 3, 6
VENDORS = {
    "libcublas": "cuBLAS",
    "libcudnn": "cuDNN",
    "libcufft": "cuFFT",
    "libcufile": "cuFile",
    "libcurand": "cuRAND",
    "libcusolver": "cuSOLVER",
    "libcusparse": "cuSPARSE",
    "libcutensor": "cuTENSOR",
    "libnccl": "NCCL",
    "libnvinfer": "TensorRT",
    "libnvjpeg": "nvJPEG",
    "libnvshmem": "NVSHMEM",
}
# nvcc links the runtime into the program, where only its names tell it apart.
_RUNTIME = re.compile(r"cuda(Malloc|HostAlloc|HostRegister)(|Host|Pitch|3D|Managed|Async|FromPoolAsync)(_ptsz)?$")
_RUNTIME_INSIDES = re.compile(r"libcudart_static|__cudart|cudart::")
_BRIDGES = re.compile(r"libffi|_ctypes|_cffi_backend")
_STARTUP = re.compile(r"libc\.so|libc-|libpthread|ld-linux|(lib)?python3")
_FRAMEWORKS = {"torch": re.compile("/libtorch"), "cupy": re.compile("/cupy"), "jax": re.compile("/(jax|xla_)")}
_LETGO = re.compile(r".*/letgo/(_[^/]*|pytest_plugin)(/|\.py$)")


@dataclass(frozen=True)
class Origin:
    library: str  # "cuFFT", or the name of the program or module
    function: str  # "cufftPlan1d", "make_plan", "cudaMalloc"
    culprits: tuple[Culprit, ...] = ()
    chain: tuple[str, ...] = ()  # the named native calls, innermost first
    classes: frozenset[str] = frozenset()  # whose Python methods are on the stack
    framework: str = ""  # that called the vendor's library
    caller: tuple[str, ...] = ()  # the innermost function of the user's, or else the innermost of all, if any is known

    def may_belong_to(self, node: Node) -> bool:
        """Whether the object may free native memory as it dies, and one of its methods is on the stack."""
        return bool(node.flags & (FINALIZER | OPAQUE)) and node.label.name in self.classes

    @property
    def from_vendor(self) -> bool:
        return self.library in VENDORS.values()

    @property
    def name(self) -> str:
        return f"{self.function} ({self.library})" if self.function else self.library

    @property
    def identity(self) -> tuple[str, ...]:
        """What stays the same across runs, installs and line shifts."""
        library = re.sub(r"\.(cpython|so)\b.*", "", self.library)
        return library, self.function, *self.caller


def origin_of(site: Site) -> Origin:
    if site.allocator:
        return Origin(f"{site.allocator}'s allocator", "")
    callers = site.callers
    python = [frame for frame in callers if frame.is_python]
    stack = _program_stack(python)
    entry = site.frames[: len(site.frames) - len(callers)][-1:]
    api, native = _past_runtime([frame for frame in callers if not frame.is_python], entry[0].function if entry else "")
    native = list(takewhile(lambda frame: not _STARTUP.match(_file_name(frame)), native))
    library, function, outside = _allocating(native, api) if site.frames else ("stacks past the ledger's limit", "", [])
    around = (frame.function for frame in outside if not _BRIDGES.match(_file_name(frame)))
    chain = [name for name in (api, function, *around) if name]
    culprits = _python_culprits(stack) or _native_culprits(outside)
    first = [frame for frame in stack if not library_of(frame.file)][:1] or stack[:1] or culprits[:1]
    classes = frozenset(frame.function.rpartition(".")[0] for frame in python) - {""}
    caller = outside[0].module if outside and library in VENDORS.values() else ""
    framework = next((name for name, pattern in _FRAMEWORKS.items() if pattern.search(caller)), "")
    calls = tuple(dict.fromkeys(chain))[:MAX_CHAIN]
    return Origin(library, function, culprits, calls, classes, framework, tuple(each.function for each in first))


def _past_runtime(frames: list[Frame], api: str) -> tuple[str, list[Frame]]:
    start = 0
    for index, frame in enumerate(frames):
        if _RUNTIME.match(frame.function):
            api, start = frame.function, index + 1
        elif _RUNTIME_INSIDES.match(frame.function):
            start = index + 1
        elif frame.function or frame.module != frames[0].module:
            break
    return api, frames[start:]


def _allocating(frames: list[Frame], api: str) -> tuple[str, str, list[Frame]]:
    """The library, its function, and the frames that a user could change."""
    if not frames or not frames[0].module or _BRIDGES.match(_file_name(frames[0])):
        return "direct CUDA calls", api, [frame for frame in frames if not _BRIDGES.match(_file_name(frame))]
    if vendor := _vendor(frames[0]):
        inside = list(takewhile(_vendor, frames))
        named = [frame for frame in inside if frame.function]
        return _vendor(inside[-1]) or vendor, named[-1].function if named else "", frames[len(inside) :]
    inside = list(takewhile(lambda frame: frame.module == frames[0].module, frames))
    function = next((frame.function for frame in inside if frame.function), "")
    return library_of(frames[0].module) or _file_name(frames[0]), function or api, frames


def _vendor(frame: Frame) -> str:
    return next((name for prefix, name in VENDORS.items() if _file_name(frame).startswith(prefix)), "")


def _file_name(frame: Frame) -> str:
    return os.path.basename(frame.module)


def _program_stack(frames: Sequence[Frame]) -> history.Stack:
    """Whatever called letgo is not to blame."""
    inside = takewhile(lambda frame: not _LETGO.match(frame.file), frames)
    return tuple(history.Frame(frame.file, frame.line, frame.function.rpartition(".")[2]) for frame in inside)


def _python_culprits(stack: history.Stack) -> tuple[Culprit, ...]:
    """The user's lines go first, since a library's binding to native code is seldom the line to change."""
    frames = blamed_frames(stack, MAX_CULPRITS)
    ordered = sorted(frames, key=lambda frame: bool(library_of(frame.file)))
    return tuple(Culprit(*frame, "allocation", caller=frame not in (frames[0], ordered[0])) for frame in ordered)


def _native_culprits(frames: Sequence[Frame]) -> tuple[Culprit, ...]:
    culprits = (
        Culprit(frame.file or frame.module, frame.line, frame.function or f"+{frame.offset:#x}", "allocation")
        for frame in frames
        if frame.module
    )
    chosen = list(dict.fromkeys(culprits))[:MAX_CULPRITS]
    return tuple(replace(culprit, caller=depth > 0) for depth, culprit in enumerate(chosen))
