"""The fix for each pattern. `{name}` is the variable, attribute or container at the cut."""

from letgo._catalogue.cures import cure_for
from letgo._model.facts import AwaitsBackward, Bounded, CellResults, InFlight, NativeOrigin, PlainObjects, Unattributed
from letgo._model.observation import Observation
from letgo._render.findings.host import host_fix

_MAX_COMMANDS = 4
FIXES = {
    # Loops.
    "own_frame": "`del {name}` in a finally block, or use the frame without naming it.",
    "kept_exception": "`del {name}` in a finally block, or keep the message and not the exception.",
    "frame_locals": "Clear each of the marked locals in a finally block; any one that is left keeps the frame.",
    "local_loop": "`del {name}` in a finally block: it leads back to the frame that holds it.",
    "suspended_loop": "Close the generator or coroutine when done, or give it `{name}` as a `weakref.proxy(...)`.",
    "stored_traceback": "Store `error.with_traceback(None)`, or the message alone.",
    "recursive_closure": "Move `{name}` to module level and pass it what it needs, or `del {name}` before returning.",
    "closure_loop": "Give the closure `{name}` as an argument or through a weakref, or drop the closure when done.",
    "bound_method": "Look the method up when it is called, or store `weakref.WeakMethod(...)` in `{name}`.",
    "callback_loop": "Remove the callback when done, or have it refer to its owner through a weakref.",
    "dynamic_class": "Every class is part of a cycle. Define it once, at module level, and keep the data on instances.",
    "context_output": "Use `ctx.save_for_backward(...)` for tensors, in place of `ctx.{name}`.",
    "packed_output": "Have the pack hook return `tensor.detach()`, and not the tensor it was given.",
    "node_hook": "Call `.remove()` on the hook's handle when done, or have the hook refer to its owner by weakref.",
    "back_reference": "Make `{name}` a `weakref.proxy(...)`, or set it to None when done.",
    "own_container": "An entry of `{name}` leads back to its owner: leave it out, or hold it by `weakref.ref`.",
    "own_part": "Set `{name}` to None when done, or give what it holds a `weakref.proxy(...)` of its owner.",
    "gradient_graph": "Use `torch.autograd.grad` with `create_graph=True`, or set `.grad` to None after use.",
    "exec_namespace": "Clear the namespace when done: each function defined in it has it as its globals.",
    "container_loop": "Empty the container when done, or keep a weak reference in it.",
    # Holders.
    "graph": "Keep `.detach()` or `.item()` of the tensor: with its `grad_fn` it keeps the whole autograd graph.",
    "pending_graphs": "If no `backward()` will run through these graphs, keep `.detach()` or `.item()`, or compute "
    "under `torch.no_grad()`. If one will, that would change the gradients: call `backward()` on each part instead.",
    "pending_graph": "None if `backward()` is still to come: it needs these. If not, compute under `torch.no_grad()`.",
    "retained_graph": "Keep the result and not the closure: it holds a tensor whose autograd graph is still alive.",
    "view": "Keep a copy (`.clone()` or `.copy()`): a view keeps all of the buffer it was cut from.",
    "globals_copy": "Copy only the names that the function uses, or refer to its `__globals__` without copying.",
    "reraised": "Raise a new exception each time, or `raise error.with_traceback(None)`.",
    "traceback": "Keep the formatted text, or call `traceback.clear_frames(...)`: a traceback keeps all locals.",
    "method_cache": "Cache on the instance (`functools.cached_property`), key on plain values, or set a `maxsize`.",
    "bounded_cache": "Lower its `maxsize`, or call its `cache_clear()` when done. It keeps arguments too.",
    "chain": "Each object keeps the one before it through `{name}`. Leave the link out, or hold it by `weakref.ref`.",
    "module_table": "`del sys.modules[name]` when done with each module, or do not register it.",
    "model": "None while the model is in use. When the program is done with it, drop `{name}` and its optimizer.",
    "atexit": "Call `atexit.unregister(...)` when done, or register a callback that does not hold the object.",
    "finalizer": "Give `weakref.finalize` a callback and arguments that do not refer to the object.",
    "hook": "Keep the handle that registering returns, and call `.remove()` on it when done.",
    "log_record": "Log a number or a shape: a buffered record keeps its arguments.",
    "generator": "Close or exhaust the generator, or drop it: while suspended it keeps its locals.",
    "thread": "Stop and join each thread when its work is done, or use one pool for all calls.",
    "task": "Cancel each task that is no longer wanted: while it waits it keeps its locals.",
    "future": "Drop each future once its result is taken.",
    "default": "Default the argument to None and make a new container in the function: all calls share a default.",
    "key": "Key `{name}` on plain values (a shape, a dtype, a code object), or make it a WeakKeyDictionary.",
    "table": "Remove entries from `{name}` on every path, errors included, or bound it.",
    "sequence": "Keep plain values in `{name}`, empty it when done, or bound it (`deque(maxlen=...)`).",
    "objects": "Empty `{name}` when done, bound it (`deque(maxlen=...)`), or write its entries to a file as they come.",
    "accumulator": "Reset `{name}` when its contents are no longer needed, or bound its size.",
    "bounded": "If that is too much, lower the limit of `{name}`.",
    "waiting_local": "If it is not needed, `del {name}` before the function waits or goes on.",
    "slot": "If it is not needed, set `{name}` to None after use.",
    "gradient": "If they are not needed between steps, `zero_grad()` after the optimizer's step frees them.",
    "optimizer_state": "None while training goes on: the optimizer needs its state. Drop the optimizer afterwards.",
    "stale_state": "When a parameter is replaced, `del optimizer.state[old]`, or change the old one in place.",
    "entry": "If it is not needed, remove it from `{name}` after use.",
    # Interactive shells.
    "shell_output": "`%reset -f out` drops all results. A cell that ends in ; keeps none.",
    "prompt_output": "Evaluate anything else, such as `0`.",
    "shell_traceback": "Replace it with another error, such as `1 / 0`, and then run `gc.collect()`.",
    "shell_old_traceback": "Run `gc.collect()`.",
    # Holders that cannot be seen.
    "stray": "Native code keeps what this line gives it. Undo that when done (unregister, or leave the context), or "
    "give it a weakref. In your own extension, look for a missing `Py_DECREF`.",
    "native_held": "C++ keeps what this line gives it. Look for an open autocast region, a cache or a hook to release.",
    "native_finalizer": "Free the memory by a `close()` or a `with` when done with it, and not in a finalizer.",
    "native_allocation": "Free the allocation on every path, errors included: a `finally` block, or a finalizer.",
}


def fix_for(seen: Observation) -> str:
    if seen.has(InFlight):
        return ""
    if (cell := seen.fact(CellResults)) and not seen.grows:
        commands = ", ".join(f"`%xdel {name}`" for name in (cell.variables or cell.results)[:_MAX_COMMANDS])
        results = ", ".join(f"`{name}`" for name in cell.results[:_MAX_COMMANDS])
        return f"If it is not needed, {commands}. A `del` is not enough: the notebook keeps {results} in `Out` too."
    if fix := host_fix(seen):
        return fix
    if seen.cut and (cure := cure_for(seen.cut.path)):
        return cure
    if seen.cut and seen.cut.pattern in ("sequence", "table", "accumulator") and seen.has(Bounded):
        return _named(FIXES["bounded"], seen.cut.name)
    if seen.cut and seen.cut.pattern == "sequence" and seen.has(PlainObjects):
        return _named(FIXES["objects"], seen.cut.name)
    if seen.cut and seen.cut.pattern:
        pending = seen.cut.pattern == "graph" and seen.has(AwaitsBackward)
        fix = FIXES[("pending_graphs" if seen.grows else "pending_graph") if pending else seen.cut.pattern]
        return _named(fix, seen.cut.name)
    if seen.has(NativeOrigin) and seen.holder == "cycle":
        return FIXES["native_finalizer"]
    return FIXES["native_allocation"] if seen.has(NativeOrigin, Unattributed) and seen.grows else ""


def _named(fix: str, name: str) -> str:
    return fix.format(name=name) if name else fix.replace("`{name}`", "the container")
