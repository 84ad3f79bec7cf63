"""`--step MODULE:FUNCTION`: makes each call of that function a step.

The function is changed in place, so a route table, a bound method or a callback that already has it counts too.
"""

import gc
import inspect
import os
import sys
import weakref
from collections.abc import Iterator
from contextlib import contextmanager
from itertools import count
from types import CodeType, FrameType, FunctionType, MethodType
from typing import Any

from letgo._capture import _heap
from letgo._capture.imports import when_imported
from letgo._capture.labels import class_label, loaded, module_file
from letgo._formats.target import parse_target
from letgo._launch.prologue import with_call_of
from letgo._model.errors import InputError
from letgo._session import marks
from letgo._session.shield import say

# What these wrap is translated or traced once, and is not called again.
_COMPILERS = ("numba", "jax", "jaxlib", "triton", "tensorflow", "cupy", "cupyx")
_HOOK = "__letgo_step_{}__"
_MAX_WRAPPERS = 32
_ABSENT = object()


def parse_step_function(text: str) -> tuple[str, str]:
    module, name = parse_target(text, "--step takes MODULE:FUNCTION, such as server:Engine.generate")
    return os.path.basename(module).removesuffix(".py") if module.endswith(".py") else module, name


def follow_function(text: str) -> None:
    """For the life of the process, from when the program defines the function."""
    module, name = parse_step_function(text)
    if _may_be_main(module):
        _await_definition(module, name)

    def follow(found: Any) -> None:
        if not _Follower().follow(vars(found), name):
            say(f"--step: {module} has no function {name}")

    if module != "__main__":
        when_imported(module, follow)


@contextmanager
def following_loaded(text: str) -> Iterator[None]:
    """For a while, in a program that has defined the function. Raises InputError if it has not."""
    module, name = parse_step_function(text)
    mains = (main for main in ("__main__", "__mp_main__") if module in _names_of(loaded(main), module_file(main)))
    namespaces = list({id(each): each for each in map(loaded, (module, *mains)) if each}.values())
    if not namespaces:
        raise InputError(f"--step: it has not imported {module}")
    follower, was_marked = _Follower(), marks.marked
    if not [namespace for namespace in namespaces if follower.follow(namespace, name)]:
        raise InputError(f"--step: {module} has no function {name}")
    marks.marked = True
    try:
        yield
    finally:
        follower.restore()
        marks.marked = was_marked


def _may_be_main(module: str) -> bool:
    words = {os.path.basename(word).removesuffix(".py") for word in sys.orig_argv[1:]}
    return module == "__main__" or module in words or "--multiprocessing-fork" in words


def _names_of(main: dict[str, Any], file: str) -> tuple[object, ...]:
    return "__main__", getattr(main.get("__spec__"), "name", None), os.path.basename(file).removesuffix(".py")


def _await_definition(module: str, name: str) -> None:
    """The main script is never imported, so follow its top level until it has defined the function."""
    tried = [id(_ABSENT)]

    def on_call(frame: FrameType, event: str, argument: object) -> Any:
        if frame.f_code.co_name != "<module>" or frame.f_globals.get("__name__") not in ("__main__", "__mp_main__"):
            return None
        file = frame.f_code.co_filename
        return on_line if module in _names_of(frame.f_globals, file) and file != "<string>" else None

    def on_line(frame: FrameType, event: str, argument: object) -> Any:
        bound = id(_look_up(frame.f_globals, name)[0])
        is_new, tried[0] = bound != tried[0], bound  # a search may read the whole heap
        if not (is_new and _Follower().follow(frame.f_globals, name)) and event != "return":
            return on_line
        frame.f_trace = None
        sys.settrace(None)
        return None

    if sys.gettrace() is None:
        sys.settrace(on_call)


class _Follower:
    """Of a function and its decorators, calls may reach any. The outermost that is called marks the steps."""

    def __init__(self) -> None:
        self.outermost = _MAX_WRAPPERS
        self._changed: list[tuple[FunctionType, CodeType, CodeType]] = []

    def follow(self, namespace: dict[str, Any], name: str) -> bool:
        found, inner = _look_up(namespace, name)
        layers = list(_layers(found))
        if any(class_label(type(layer)).module.partition(".")[0] in _COMPILERS for layer in layers):
            return False
        functions = [layer for layer in layers if type(layer) is FunctionType]
        followed = False
        if inner and functions:  # as `create_app.predict`: for the closures that are yet to be made
            followed = self._follow_inner(functions[-1], inner)
        for depth, function in enumerate([] if inner else functions):
            self._change(function, self._announcing(function.__code__, function.__globals__, depth))
            followed = True
        # A decorator may have put the function away, and returned something else.
        for function in _defined_as(namespace, name):
            if function not in functions:
                self._change(function, self._announcing(function.__code__, namespace, len(functions)))
                followed = True
        return followed

    def restore(self) -> None:
        while self._changed:
            function, before, after = self._changed.pop()
            if function.__code__ is after:
                function.__code__ = before

    def _change(self, function: FunctionType, code: CodeType) -> None:
        self._changed.append((function, function.__code__, code))
        function.__code__ = code

    def _follow_inner(self, outer: FunctionType, names: list[str]) -> bool:
        def rewritten(code: CodeType, names: list[str]) -> CodeType:
            if not names:
                return self._announcing(code, outer.__globals__, 0)
            inner = [type(each) is CodeType and each.co_name == names[0] for each in code.co_consts]
            new = [rewritten(each, names[1:]) if at else each for each, at in zip(code.co_consts, inner, strict=True)]
            is_same = all(one is other for one, other in zip(new, code.co_consts, strict=True))
            return code if is_same else code.replace(co_consts=tuple(new))

        code = rewritten(outer.__code__, names)
        if code is outer.__code__:
            return False
        self._change(outer, code)
        return True

    def _announcing(self, code: CodeType, namespace: dict[str, Any], depth: int) -> CodeType:
        """The step is marked on the way in, when the last call's result has been dropped."""
        if code.co_names and code.co_names[-1].startswith(_HOOK.partition("{")[0]):  # a module may be run and imported
            return code
        name = next(name for name in map(_HOOK.format, count()) if name not in namespace)
        namespace[name] = hook = _Hook(self, depth)
        code = with_call_of(name, code)
        # A coroutine that has yet to start needs the name, so that goes only with the last use of the code.
        hook.end = weakref.ref(code, lambda _: namespace.pop(name, None))
        return code


class _Hook:
    """What a followed function calls first."""

    def __init__(self, follower: _Follower, depth: int) -> None:
        self._follower, self._depth = follower, depth
        self.end: object = None

    def __call__(self) -> None:
        if not marks.is_compiling() and self._depth <= self._follower.outermost:
            self._follower.outermost = self._depth
            marks.step()

    def __reduce__(self) -> tuple[type, tuple[object]]:
        """cloudpickle sends a function with its globals. There it calls `tuple`, which does nothing."""
        return type, ((),)


def _look_up(namespace: dict[str, Any], name: str) -> tuple[object, list[str]]:
    """As far as the dotted name leads without running the program's code, and the parts that are left."""
    first, *rest = name.split(".")
    found = namespace.get(first, _ABSENT)
    while rest and (part := inspect.getattr_static(found, rest[0], _ABSENT)) is not _ABSENT:
        found, rest = part, rest[1:]
    return found, rest


def _layers(found: object) -> Iterator[object]:
    """It and what it wraps, the outermost first."""
    for _ in range(_MAX_WRAPPERS):
        if found is _ABSENT:
            return
        yield found
        is_method = type(found) in (staticmethod, classmethod, MethodType)
        found = getattr(found, "__func__") if is_method else inspect.getattr_static(found, "__wrapped__", _ABSENT)  # noqa: B009


def _defined_as(namespace: dict[str, Any], name: str) -> list[FunctionType]:
    """The live functions that the module defined under this name, wherever they are kept."""
    codes = [code for code in _heap.function_codes() if code.co_qualname.replace(".<locals>", "") == name]
    holders = gc.get_referrers(*codes) if codes else []
    return [holder for holder in holders if type(holder) is FunctionType and holder.__globals__ is namespace]
