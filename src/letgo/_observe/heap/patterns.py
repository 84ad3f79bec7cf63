"""Recognises the mistake that a path's references show. Each pattern has its fix in `_render/findings/advice.py`."""

from collections.abc import Sequence

from letgo._model.graph import REGISTRY, ROOT_ROLES, VIEW
from letgo._model.suspect import Reference

_CALLABLES = ("function", "method", "partial", "builtin_function_or_method")
_SUSPENDED = ("generator", "coroutine", "async_generator")
_ENTRIES = ("item", "value", "key", "member")


def loop_pattern(loops: Sequence[Sequence[Reference]], path: Sequence[Reference], points_back: bool) -> tuple[str, str]:
    """The pattern and the name at the cut. With `points_back`, the first cut leads to an object as old or older."""
    cuts = [reference for references in (*loops, path) for reference in references if reference.cut]
    names = {(reference.holder.label.name, reference.name) for reference in cuts}
    if len(names) > 1 and all(reference.via == "local" for reference in cuts):
        return "frame_locals", ""
    if not cuts:
        return "container_loop", ""
    return _loop_pattern(cuts[0], loops[0], points_back), cuts[0].name


def _loop_pattern(cut: Reference, loop: Sequence[Reference], points_back: bool) -> str:
    types, names = {reference.holder.label.type for reference in loop}, {reference.name for reference in loop}
    if not any(reference.cut for reference in loop):
        return (
            "dynamic_class" if any(reference.holder.label.role == "class" for reference in loop) else "container_loop"
        )
    if cut.holder.label.role == "class":
        return "dynamic_class"
    if cut.is_gradient:
        return "gradient_graph"
    if "__globals__" in names and cut.via in ("value", "global"):
        return "exec_namespace"
    if cut.via == "local" and cut.holder.label.type in _SUSPENDED and "traceback" not in types:
        return "own_frame" if cut.target.label.type == "frame" else "suspended_loop"
    if cut.via == "local":
        return (
            "own_frame"
            if cut.target.label.role == "frame"
            else "kept_exception"
            if "traceback" in types
            else "local_loop"
        )
    if "traceback" in types:
        return "stored_traceback"
    if any(name.endswith("(packed)") for name in names):
        return "packed_output"
    if "hooks" in names or any(name.endswith("_hooks") for name in names):
        return "node_hook"
    if cut.holder.label.role == "autograd":
        return "context_output"
    if cut.via == "closure":
        return "recursive_closure" if cut.target.label.role == "function" else "closure_loop"
    if cut.target.label.type in _CALLABLES:
        return "bound_method" if cut.via == "attribute" and cut.target.label.type == "method" else "callback_loop"
    if cut.via != "attribute":
        return "container_loop"
    if any(reference.holder == cut.target and reference.via in _ENTRIES for reference in loop):
        return "own_container"
    # A proxy to something that nothing else owns would be dead at once.
    return "back_reference" if points_back else "own_part"


def holder_pattern(path: Sequence[Reference], grows: bool, many: int) -> tuple[str, str]:
    """The pattern and the last name before the cut, which stands for `many` like references."""
    at = next((at for at, reference in enumerate(path) if reference.cut), len(path) - 1)
    variables = (one for one in path[: at + 1] if one.via in ("attribute", "global", "local", "closure"))
    named = [reference.name for reference in variables if reference.name != "*"]
    return _holder_pattern(path, at, grows, many), named[-1] if named else ""


def _is_optimizer_state(reference: Reference) -> bool:
    return reference.name == "state" and reference.holder.label.module.startswith("torch.optim")


def _is_model(after: Sequence[Reference]) -> bool:
    """Whether the cut leads to a torch Module, and on to its weights."""
    return bool(after) and bool(after[0].source.flags & REGISTRY) and after[0].holder.label.role == "object"


def _is_cache_entry(way: Sequence[Reference], grows: bool) -> bool:
    """Whether the cut is an entry of an lru_cache, and not something that grows inside a cached result."""
    at = next((at for at, step in enumerate(way) if step.holder.label.type == "_lru_cache_wrapper"), None)
    if at is None or not grows:
        return at is not None
    return len(way) - at <= (1 if way[at].holder.bound else 2)


def _holder_pattern(path: Sequence[Reference], at: int, grows: bool, many: int) -> str:
    cut, before, after = path[at], path[: at + 1], path[at + 1 :]
    holders = {reference.holder.label.type for reference in before}
    held = {reference.holder.label.type for reference in after}
    roles = {reference.holder.label.role for reference in after}
    rules = (
        ("globals_copy", any(r.holder.label.role == "namespace" and r.holder.label.module for r in after)),
        ("gradient_graph" if grows else "gradient", cut.is_gradient),
        ("reraised", grows and cut.name == "__traceback__"),
        ("traceback", "traceback" in held),
        ("atexit", "atexit" in holders),
        ("finalizer", "_Info" in held),
        ("bounded_cache", _is_cache_entry(before, grows) and any(reference.holder.bound for reference in before[-2:])),
        ("method_cache", _is_cache_entry(before, grows)),
        ("hook", any(reference.name.endswith("hooks") for reference in before[-2:])),
        ("log_record", "LogRecord" in held),
        ("retained_graph", "autograd" in roles | {path[-1].target.label.role} and "function" in roles),
        ("graph", "autograd" in roles | {path[-1].target.label.role}),
        ("view", any(reference.holder.flags & VIEW for reference in after)),
        ("thread", grows and cut.holder.label.role == "running" and many > 1),
        ("task", "Task" in held and "coroutine" in held),
        ("generator", not held.isdisjoint(_SUSPENDED)),
        ("future", bool(held & {"Future", "Task"})),
        ("stray", at == 0 and cut.holder.label.role not in ROOT_ROLES and cut.via in _ENTRIES),
        ("default", any(reference.via == "default" for reference in before)),
        ("stale_state", grows and at > 0 and _is_optimizer_state(path[at - 1])),
        ("key", grows and cut.via == "key"),
        ("table", grows and (cut.via == "value" or cut.name == "*")),
        ("optimizer_state", not grows and any(map(_is_optimizer_state, before))),
        ("sequence", grows and cut.via in ("item", "member", "internal")),
        ("accumulator", grows),
        ("model", _is_model(after)),
        ("waiting_local", cut.via == "local"),
        ("slot", cut.via in ("attribute", "global", "closure")),
    )
    return next((pattern for pattern, fits in rules if fits), "entry")
