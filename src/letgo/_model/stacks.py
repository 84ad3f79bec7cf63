"""Which line of a recorded stack asked for the memory."""

import functools
import re

from letgo._model.history import Stack
from letgo._model.places import library_of
from letgo._model.report import Culprit

# Source checkouts and build trees have no site-packages in their paths. The rest is code that torch generates.
_TORCH = re.compile(
    r"(^|/)torch/(nn|optim|autograd|cuda|distributed|amp|utils|fx|jit|func|export|_\w+|\w+\.py)(/|$)"
    r"|/torchinductor_|/torch_compile_cache/|^<eval_with_key>"
)
_SHAPING = frozenset({"torch", "python", "einops", "opt_einsum"})  # they allocate what their caller asks for


@functools.lru_cache(maxsize=8192)
def is_plumbing(file: str) -> bool:
    return library_of(file) in _SHAPING or bool(_TORCH.search(file))


def program_frames(stack: Stack) -> Stack:
    """The allocating line, then its callers, without PyTorch's own frames unless there are no others."""
    return tuple(frame for frame in stack if not is_plumbing(frame.file)) or stack[:1]


def blamed_frames(stack: Stack, own_lines: int = 1) -> Stack:
    """The allocating line, and the innermost of the user's own lines, of which it may be the first."""
    frames = program_frames(stack)
    own = list(dict.fromkeys(frame for frame in frames if not library_of(frame.file)))
    return tuple(dict.fromkeys([*frames[:1], *own[:own_lines]]))


def allocation_culprits(stack: Stack) -> tuple[Culprit, ...]:
    return tuple(Culprit(*frame, "allocation", caller=at > 0) for at, frame in enumerate(blamed_frames(stack)))
