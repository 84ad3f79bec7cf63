"""`--step MODULE:FUNCTION`: makes each call of that function a step."""

import functools
import inspect
import os
import sys
from collections.abc import AsyncGenerator, Awaitable, Callable
from contextlib import aclosing
from types import FrameType, FunctionType
from typing import Any

from letgo._capture.imports import when_imported
from letgo._formats.target import parse_target
from letgo._session.marks import step
from letgo._session.shield import say


def parse_step_function(text: str) -> tuple[str, str]:
    module, name = parse_target(text, "--step takes MODULE:FUNCTION, such as server:Engine.generate")
    return os.path.basename(module).removesuffix(".py") if module.endswith(".py") else module, name


def follow_function(text: str) -> None:
    module, name = parse_step_function(text)
    if _may_be_main(module):
        _await_definition(module, name)

    def wrap(found: Any) -> None:
        if not _wrap_in(found, name):
            say(f"--step: {module} has no function {name}")

    if module != "__main__":
        when_imported(module, wrap)


def _may_be_main(module: str) -> bool:
    words = {os.path.basename(word).removesuffix(".py") for word in sys.orig_argv[1:]}
    return module == "__main__" or module in words or "--multiprocessing-fork" in words


def _await_definition(module: str, name: str) -> None:
    """The main script is never imported, so follow its top level until it has defined the function."""

    def on_call(frame: FrameType, event: str, argument: object) -> Any:
        if frame.f_code.co_name != "<module>" or frame.f_globals.get("__name__") not in ("__main__", "__mp_main__"):
            return None
        names = getattr(frame.f_globals.get("__spec__"), "name", None), "__main__"
        stem = os.path.basename(frame.f_code.co_filename).removesuffix(".py")
        return on_line if module in (*names, stem) and frame.f_code.co_filename != "<string>" else None

    def on_line(frame: FrameType, event: str, argument: object) -> Any:
        if not _wrap_in(sys.modules[frame.f_globals["__name__"]], name) and event != "return":
            return on_line
        frame.f_trace = None
        sys.settrace(None)
        return None

    if sys.gettrace() is None:
        sys.settrace(on_call)


def _wrap_in(module: Any, name: str) -> bool:
    *path, last = name.split(".")
    owner = module
    for part in path:
        owner = inspect.getattr_static(owner, part, None)
    found = inspect.getattr_static(owner, last, None)
    function = found.__func__ if type(found) in (staticmethod, classmethod) else found
    if type(function) is not FunctionType or not (owner is module or isinstance(owner, type)):
        return False
    if function.__globals__ is not globals():  # a module may be both run and imported
        wrapper = functools.wraps(function)(_announcing(function))
        setattr(owner, last, wrapper if found is function else type(found)(wrapper))
    return True


def _announcing(function: Callable[..., Any]) -> Callable[..., Any]:
    """The step is marked on the way in, when the last call's result has been dropped."""

    def call(*args: Any, **kwargs: Any) -> Any:
        step()
        return function(*args, **kwargs)

    async def coroutine(*args: Any, **kwargs: Any) -> Any:
        step()
        return await function(*args, **kwargs)

    def generator(*args: Any, **kwargs: Any) -> Any:
        step()
        return (yield from function(*args, **kwargs))

    async def stream(*args: Any, **kwargs: Any) -> Any:
        step()
        async with aclosing(function(*args, **kwargs)) as inner:  # there is no `yield from` for these
            ahead = [_start_unseen(inner)]
            while True:
                try:
                    ahead = [await ahead.pop()]
                except StopAsyncIteration:
                    return
                try:
                    ahead = [inner.asend((yield ahead.pop()))]  # popped, so that this frame keeps no item alive
                except GeneratorExit:
                    raise
                except BaseException as error:
                    ahead = [inner.athrow(error)]

    if inspect.isasyncgenfunction(function):
        return stream
    if inspect.iscoroutinefunction(function):
        return coroutine
    return generator if inspect.isgeneratorfunction(function) else call


def _start_unseen(inner: AsyncGenerator[Any, Any]) -> Awaitable[Any]:
    """The event loop closes the wrapper, which closes this. If the loop knew of both, it would close them at once."""
    hooks = sys.get_asyncgen_hooks()
    sys.set_asyncgen_hooks(firstiter=None, finalizer=hooks.finalizer and (lambda generator: None))
    try:
        return inner.asend(None)
    finally:
        sys.set_asyncgen_hooks(*hooks)
