"""Tells listeners of the program's steps: its own marks, or else those of its PyTorch optimizers."""

from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from typing import Any
from weakref import WeakValueDictionary

from letgo._capture.backends.torch_private import keep_from_compiler
from letgo._capture.stacks import is_running
from letgo._session import marks
from letgo._session.hooks import on_import

_MAX_OTHERS = 1 << 14  # optimizers; bounds the set in a program that makes a new one for each step

_lead = 0  # the id of the optimizer whose steps count
_leads = WeakValueDictionary[int, object]()  # all that have counted; a new one may have a dead one's id
_others: set[int] = set()  # those that have stepped since it did
unfollowed = ""  # the version of a torch that is imported, but whose steps cannot be seen


@contextmanager
def on_step(listener: Callable[[], None]) -> Iterator[None]:
    """All listeners share one hook on the optimizers, which goes with the last of them."""
    marks.listeners += (listener,)
    if marks.optimizer_hook is None:
        marks.optimizer_hook = ExitStack()
        marks.optimizer_hook.enter_context(on_import("torch", _hooked))
    try:
        yield
    finally:
        marks.listeners = tuple(other for other in marks.listeners if other is not listener)
        # Removing a hook while a step iterates over them would raise in the program. It then stays, and does nothing.
        if marks.optimizer_hook and not marks.listeners and not is_running("torch.optim.optimizer"):
            hook, marks.optimizer_hook = marks.optimizer_hook, None
            hook.close()


@contextmanager
def _hooked(torch: Any) -> Iterator[None]:
    global unfollowed
    unfollowed = str(getattr(torch, "__version__", "?"))
    from torch.optim.optimizer import register_optimizer_step_post_hook

    # It has been public since torch 2.3.
    marks.is_compiling = getattr(torch.compiler, "is_dynamo_compiling", None) or torch._utils.is_compiling
    for function in _after_step, marks.step:
        keep_from_compiler(function.__code__)
    with register_optimizer_step_post_hook(_after_step):
        unfollowed = ""
        yield


def _after_step(optimizer: object, args: object, kwargs: object) -> None:
    """A job may have many optimizers. The one that steps most often counts, so all steps are at the same point."""
    global _lead
    if marks.is_compiling() or marks.marked:
        return
    if _lead in (0, id(optimizer)) or id(optimizer) in _others or len(_others) > _MAX_OTHERS:
        if _leads.get(id(optimizer)) is not optimizer:
            _leads[id(optimizer)] = optimizer
            marks.trials += 1
        _lead = id(optimizer)
        _others.clear()
        marks.announce()
    else:
        _others.add(id(optimizer))
