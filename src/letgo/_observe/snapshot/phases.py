"""What a program was doing, read from the frames of PyTorch and known libraries. Its own names say nothing."""

from collections.abc import Sequence

from letgo._catalogue.phases import GENERATING_FILES, LOADING_FILES
from letgo._model.history import Frame, Stack
from letgo._model.places import library_of
from letgo._model.stacks import is_plumbing

_MODULE, _OPTIMIZER, _AUTOGRAD = "nn/modules/module.py", "optim/optimizer.py", "autograd/__init__.py"
_WEIGHTED = ("torch/nn/modules/linear.py", "torch/nn/modules/conv.py")
_CAPTURING = ("torch/cuda/graphs.py", "torch/_inductor/cudagraph_trees.py")
_THREAD_ROOTS = frozenset({"<module>", "_bootstrap", "_run_module_as_main"})


def module_frames(stack: Stack) -> Stack:
    """The frames from the outermost call of an nn.Module inwards; else ()."""
    calls = [depth for depth, frame in enumerate(stack) if _is(frame, _MODULE, "_call_impl")]
    return stack[: calls[-1] + 1] if calls else ()


def in_module_call(stack: Stack) -> bool:
    return any(_is(frame, _MODULE, "_call_impl") for frame in stack)


def in_weighted_layer(stack: Stack) -> bool:
    return any(frame.file.endswith(_WEIGHTED) for frame in stack[:2]) and in_module_call(stack)


def in_loading(stack: Stack) -> bool:
    """Whether weights were being made, read, copied or moved."""
    return any(
        _is(frame, _MODULE, "_apply")
        or _is(frame, "/copy.py", "deepcopy")
        or (frame.function == "__init__" and "torch/nn/modules/" in frame.file)
        or any(part in frame.file for part in LOADING_FILES)
        for frame in stack
    )


def in_generation(stack: Stack) -> bool:
    return any(part in frame.file for frame in stack for part in GENERATING_FILES)


def in_graph_capture(stack: Stack) -> bool:
    return any(frame.file.endswith(_CAPTURING) for frame in stack)


def on_python_thread(stack: Stack) -> bool:
    """False for hooks, custom functions and recomputation, which autograd runs on a thread of its own."""
    return bool(stack) and stack[-1].function in _THREAD_ROOTS


def optimizer_call(stack: Stack) -> Stack:
    """The callers of the optimizer step that allocated this for itself, and not through a closure; else ()."""
    depth = next((depth for depth, frame in enumerate(stack) if _is(frame, _OPTIMIZER, "wrapper")), None)
    if depth is None or in_module_call(stack[:depth]) or backward_call(stack[:depth]):
        return ()
    # A closure is code from another package than the optimizer's own `step`.
    inside = (f.file for f in stack[:depth] if "/optim/" in f.file or not is_plumbing(f.file))
    packages = {"torch" if is_plumbing(file) else library_of(file) for file in inside if not file.endswith(_OPTIMIZER)}
    return stack[depth:] if len(packages) <= 1 else ()


def backward_call(stack: Stack) -> Stack:
    """The callers of backward(), for the seed gradient that it allocates; else ()."""
    return next((stack[depth:] for depth, frame in enumerate(stack[:3]) if _is(frame, _AUTOGRAD, "backward")), ())


def shared_callers(stacks: Sequence[Stack]) -> Stack:
    """The frames that stood still, on one line, while all of these were recorded."""
    shared: list[Frame] = []
    for frames in zip(*map(reversed, stacks), strict=False):
        if frames.count(frames[0]) < len(frames):
            break
        shared.append(frames[0])
    return tuple(reversed(shared))


def _is(frame: Frame, file: str, function: str) -> bool:
    return frame.function == function and frame.file.endswith(file)
