"""A native handle that some path leaves without its release."""

import ast
import re
from collections.abc import Iterator

from letgo._lint.diagnostics import Hit, Rule
from letgo._lint.flow import NOTHING, Exit, Held, Trail, holds, rebound
from letgo._lint.scopes import Module, Scope
from letgo._lint.syntax import Definition, additions, arguments, assignments, dotted, last_name, names_in, walk, words

_ACQUIRE = frozenset({"malloc", "calloc", "alloc", "memalign", "create"})
_RELEASE = frozenset({"free", "destroy", "dealloc"})
_DEFERRERS = frozenset({"callback", "finalize", "register", "addCleanup", "addfinalizer", "partial", "gc"})
_CANNOT_FAIL = frozenset({"len", "print", "isinstance", "range", "int", "bool", "str", "id", "min", "max", "append"})
_LOADERS = frozenset({"CDLL", "WinDLL", "LoadLibrary", "dlopen"})
_NATIVE = re.compile(r"ctypes|cffi|cuda|cupy|cublas|cudnn|cutensor|cufft|nvmath|nvrtc|nccl|\bhip", re.IGNORECASE)
_STATUS = "status:"  # marks a holder that is the acquiring call's status, not the handle


class _HandleTrail(Trail):
    def __init__(self, scope: Scope, start: ast.stmt, handle: str) -> None:
        super().__init__(scope, start, {handle, *(_STATUS + name for name in rebound(start) - {handle})})
        self.handle = handle

    def after(self, statement: ast.stmt, held: Held) -> Held:
        if statement is self.start or _settles(statement, held):
            return NOTHING
        left = super().after(statement, held) - {_STATUS + name for name in rebound(statement)}
        return left if any(not name.startswith(_STATUS) for name in left) else NOTHING

    def summary(self, statement: ast.stmt, held: Held) -> Held | None:
        if isinstance(statement, ast.If):
            if _checks_status(statement.test, held) or _checks_null(statement.test, self.handle):
                return NOTHING if _settles(statement, held) else held
            leaves = any(isinstance(node, ast.Return | ast.Raise) for node in walk(statement))
            if not leaves and _settles(statement, held):
                return NOTHING  # the condition is trusted to mean "if it is mine to release"
        elif isinstance(statement, ast.Expr | ast.Assert) and _checks_status(statement, held):
            return held
        return None

    def may_fail(self, statement: ast.AST, held: Held) -> bool:
        if _settles(statement, held):
            return False
        calls = (node for node in walk(statement) if isinstance(node, ast.Call))
        return any(not _returns_status(call, self.scope) for call in calls)


def find(module: Module) -> Iterator[Hit]:
    for scope in module.mentioning("free", "Free", "destroy", "Destroy", "dealloc", "allocator_delete"):
        if not scope.is_function or not any(word in scope.text for word in ("lloc", "reate", "memalign")):
            continue
        for release in scope.calls:
            if not _is_release(release):
                continue
            handle = _handle(release.args[0])
            for call in scope.calls if handle in scope.bindings else ():
                if _acquires(call, handle, release, scope):
                    statement = scope.statement_of(call)
                    if exits := _HandleTrail(scope, statement, handle).exits(errors=True):
                        yield Hit(
                            statement,
                            f"`{handle}` is not released {_when(exits)}; "
                            f"call `{dotted(release.func)}` in a finally block",
                        )


def _when(exits: list[Exit]) -> str:
    out = min(exits, key=lambda out: (out.way == "error", not out.line))
    return {"error": "if a call before its release raises", "next": "on every path"}.get(
        out.way, f"on a path that ends in `{out.way}`"
    )


def _is_release(call: ast.Call) -> bool:
    found = words(last_name(call.func))
    return bool(call.args) and (bool(found & _RELEASE) or {"allocator", "delete"} <= found)


def _handle(argument: ast.expr) -> str:
    return dotted(argument).removesuffix(".value")


def _acquires(call: ast.Call, handle: str, release: ast.Call, scope: Scope) -> bool:
    """Whether the call makes the handle, in the library that the release belongs to."""
    library = dotted(call.func).rpartition(".")[0]
    if not words(last_name(call.func)) & _ACQUIRE or library != dotted(release.func).rpartition(".")[0]:
        return False
    if _is_release(call) or not (_NATIVE.search(scope.module.text) or "alloc" in last_name(call.func).lower()):
        return False
    statement = scope.statement_of(call)
    if library in ("self", "cls") or not isinstance(
        statement, ast.Assign | ast.AnnAssign | ast.Expr | ast.If | ast.Assert
    ):
        return False
    if isinstance(statement, ast.If) and _settles(statement, frozenset({handle})):
        return False
    pointers = (
        given for given in call.args if isinstance(given, ast.Call) and last_name(given.func) in ("byref", "pointer")
    )
    if any(handle in names_in(pointer) for pointer in pointers):
        return True
    stores = [target for target, _ in assignments(statement)]
    return handle in rebound(*stores) and not any(isinstance(target, ast.Attribute) for target in stores)


def _settles(statement: ast.AST, held: Held) -> bool:
    """Whether the statement releases the handle, or hands it to another owner."""
    if isinstance(statement, Definition):
        return bool(names_in(statement) & held)
    for node in walk(statement):
        match node:
            case ast.Return(ast.expr() as value) | ast.Yield(ast.expr() as value) if _has(value, held):
                return True
            case ast.Lambda() if names_in(node) & held:
                return True
            case ast.Call(function) if any(_has(given, held) for given in arguments(node)):
                name = last_name(function)
                if _is_release(node) or name in _DEFERRERS or name == "cls" or _is_class(function):
                    return True
        stored = [value for target, value in assignments(node) if not isinstance(target, ast.Name)]
        if any(_has(value, held) for value in (*stored, *(item for _, item in additions(node)))):
            return True
    return False


def _is_class(function: ast.expr) -> bool:
    return last_name(function).lstrip("_")[:1].isupper()


def _has(value: ast.expr, held: Held) -> bool:
    return holds(value, held | {f"{name}.value" for name in held})


def _checks_status(node: ast.AST, held: Held) -> bool:
    """Where acquiring failed, there is nothing to release."""
    return any(_STATUS + name in held for name in names_in(node))


def _checks_null(test: ast.expr, handle: str) -> bool:
    match test:
        case ast.UnaryOp(ast.Not(), subject) | ast.Compare(subject, [ast.Eq() | ast.Is() | ast.Lt() | ast.LtE()]):
            return _handle(subject) == handle
    return False


def _returns_status(call: ast.Call, scope: Scope) -> bool:
    """Calls into a library loaded with ctypes or cffi report errors by their result."""
    if last_name(call.func) in _CANNOT_FAIL or scope.qualified(call.func).startswith(("ctypes.", "time.", "logging.")):
        return True
    library = dotted(call.func).rpartition(".")[0]
    if library.lstrip("_").lower() in ("log", "logger") or scope.qualified(call.func).startswith("cuda.bindings."):
        return True
    owner = scope.owner(library)
    values = owner.values(library) if owner else []
    return any(isinstance(value, ast.Call) and last_name(value.func) in _LOADERS for value in values)


RULE = Rule("LG010", "unreleased-handle", "A native handle is not released on the error path", find)
