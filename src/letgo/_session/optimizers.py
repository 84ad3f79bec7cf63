"""Announces the steps of PyTorch's optimizers."""

from typing import Any

from letgo._capture.backends.torch_private import keep_from_compiler
from letgo._capture.imports import when_imported
from letgo._session import marks

_lead = 0  # the id of the optimizer whose steps count
_others: set[int] = set()  # those that have stepped since it did
_MAX_OTHERS = 1 << 14
unfollowed = ""  # the version of a torch that is imported, but whose steps cannot be seen


def follow_optimizers() -> None:
    if not marks.follows_optimizers:
        marks.follows_optimizers = True
        when_imported("torch", _install)


def _install(torch: Any) -> None:
    global unfollowed
    unfollowed = str(getattr(torch, "__version__", "?"))
    from torch.optim.optimizer import register_optimizer_step_post_hook

    # It has been public since torch 2.3.
    marks.is_compiling = getattr(torch.compiler, "is_dynamo_compiling", None) or torch._utils.is_compiling
    for function in _after_step, marks.step:
        keep_from_compiler(function.__code__)
    register_optimizer_step_post_hook(_after_step)
    unfollowed = ""


def _after_step(optimizer: object, args: object, kwargs: object) -> None:
    """A job may have many optimizers. The one that steps most often counts, so all steps are at the same point."""
    global _lead
    if marks.is_compiling() or marks.marked:
        return
    if _lead in (0, id(optimizer)) or id(optimizer) in _others or len(_others) > _MAX_OTHERS:
        _lead = id(optimizer)
        _others.clear()
        marks.announce()
    else:
        _others.add(id(optimizer))
