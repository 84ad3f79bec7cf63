"""Hooks into the interpreter. Each is a context manager, which installs it on entry and removes it on exit."""

import atexit
import functools
import gc
import os
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, ExitStack, contextmanager, suppress
from typing import Any

from letgo._capture import _interrupts
from letgo._capture.handlers import is_the_programs
from letgo._capture.imports import when_imported
from letgo._session.shield import describe_fault, say

Trigger = AbstractContextManager[object]
_ABSENT = object()


class Listeners:
    """Stands in a hook that cannot be removed, and does nothing once its listeners have gone."""

    def __init__(self) -> None:
        self._listeners: tuple[Callable[..., object], ...] = ()

    def __call__(self, *arguments: object) -> None:
        for listener in self._listeners:
            listener(*arguments)

    @contextmanager
    def adding(self, listener: Callable[..., object]) -> Iterator[None]:
        self._listeners += (listener,)
        try:
            yield
        finally:
            self._listeners = tuple(other for other in self._listeners if other is not listener)


@contextmanager
def on_collection(callback: Callable[[str, dict[str, int]], object], first: bool = False) -> Iterator[None]:
    """One that is added while the program runs goes `first`, since the program may pop() its own."""
    hook = _as_hook(callback)
    gc.callbacks.insert(0 if first else len(gc.callbacks), hook)
    try:
        yield
    finally:
        with suppress(ValueError):  # the program has emptied the list
            gc.callbacks.remove(hook)


@contextmanager
def on_exit(callback: Callable[[], object]) -> Iterator[None]:
    atexit.register(callback)
    try:
        yield
    finally:
        atexit.unregister(callback)


@contextmanager
def on_import(name: str, trigger_for: Callable[[Any], Trigger | None]) -> Iterator[None]:
    """Once the program has imported the module, install the trigger that is made for it, if there is one."""
    with ExitStack() as stack:

        def install(module: Any) -> None:
            if trigger := trigger_for(module):
                stack.enter_context(trigger)

        stack.callback(when_imported(name, install))
        yield


def on_fork(moment: str, callback: Callable[[], object]) -> Trigger:
    """`moment` is a keyword of `os.register_at_fork`."""
    return _fork_listeners(moment).adding(callback)


@contextmanager
def patched(owner: type, name: str, value: object) -> Iterator[None]:
    """If the program patches the attribute after us, its patch stays."""
    original = vars(owner).get(name, _ABSENT)
    setattr(owner, name, value)
    try:
        yield
    finally:
        if vars(owner).get(name) is value:
            delattr(owner, name) if original is _ABSENT else setattr(owner, name, original)


def call_hook(callback: Callable[..., object], *arguments: object) -> None:
    """Only the exceptions of the program's signal handlers get out."""
    try:
        callback(*arguments)
    except Exception as error:
        if is_the_programs(error):
            raise
        say(f"a fault in letgo ({describe_fault(error)}). The program goes on.")


def _as_hook(callback: Callable[..., object]) -> Callable[..., None]:
    return _interrupts.raising_later(functools.partial(call_hook, callback))


@functools.cache
def _fork_listeners(moment: str) -> Listeners:
    listeners = Listeners()
    os.register_at_fork(**{moment: _as_hook(listeners)})
    return listeners
