"""What a program was doing, read from the names in a stack."""

import re
from collections.abc import Sequence

from letgo._model.history import Frame, Stack

_SET_UP = re.compile(
    r"^_*(apply|deepcopy__|new__|from_pretrained|from_config|fully_shard)$"
    r"|(^|_)(init|initialize|load|build|setup|prepare|allocate|quantize|parallelize|materialize)(_|$)"
)
_GENERATING = re.compile(r"(^|_)(generate|generation|decode|beam_search)(_|$)")
_CACHING = re.compile(r"kv|cache|attention|attn", re.IGNORECASE)
_COLLECTING = re.compile(r"(^|_)gc(_|$)|garbage|^collect$")
_CAPTURING = ("torch/cuda/graphs.py", "torch/_inductor/cudagraph_trees.py")
_THREAD_ROOTS = frozenset({"<module>", "_bootstrap", "_run_module_as_main"})


def in_forward(stack: Stack) -> bool:
    return any(frame.function == "forward" for frame in stack)


def in_module_call(stack: Stack) -> bool:
    return any(frame.function in ("forward", "_call_impl") for frame in stack)


def in_set_up(stack: Stack) -> bool:
    return any(_SET_UP.search(frame.function) for frame in stack)


def in_generation(stack: Stack) -> bool:
    return any(_GENERATING.search(frame.function) for frame in stack)


def in_cache(stack: Stack) -> bool:
    return any(_CACHING.search(f"{frame.file.rpartition('/')[2]} {frame.function}") for frame in stack[:3])


def in_collector(stack: Stack) -> bool:
    return any(_COLLECTING.search(frame.function) for frame in stack[:2])


def in_graph_capture(stack: Stack) -> bool:
    return any(frame.file.endswith(_CAPTURING) for frame in stack)


def on_python_thread(stack: Stack) -> bool:
    """False for hooks, custom functions and recomputation, which autograd runs on a thread of its own."""
    return bool(stack) and stack[-1].function in _THREAD_ROOTS


def optimizer_call(stack: Stack) -> Stack:
    """The callers of the optimizer step that allocated this for itself, and not through a closure; else ()."""
    for depth, frame in enumerate(stack):
        if frame.function in ("forward", "backward") or "closure" in frame.function:
            break
        if frame.function == "wrapper" and frame.file.endswith("optim/optimizer.py"):
            return stack[depth:]
    return ()


def backward_call(stack: Stack) -> Stack:
    """The callers of backward(), for the seed gradient that it allocates; else ()."""
    for depth, frame in enumerate(stack[:3]):
        if frame.function == "backward" and frame.file.endswith("autograd/__init__.py"):
            return stack[depth:]
    return ()


def shared_callers(stacks: Sequence[Stack]) -> Stack:
    """The frames that stood still, on one line, while all of these were recorded."""
    shared: list[Frame] = []
    for frames in zip(*map(reversed, stacks), strict=False):
        if frames.count(frames[0]) < len(frames):
            break
        shared.append(frames[0])
    return tuple(reversed(shared))
