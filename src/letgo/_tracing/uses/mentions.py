"""Parsed source, and the places in it that mention a variable."""

import ast
from collections.abc import Collection, Iterator
from typing import NamedTuple, TypeVar

from letgo._tracing.syntax import called, name_of

FUNCTIONS = (ast.FunctionDef, ast.AsyncFunctionDef)
LOOPS = (ast.For, ast.AsyncFor, ast.While)
ADDERS = frozenset({"append", "appendleft", "add", "extend", "insert", "update", "setdefault", "heappush"})
_REMOVERS = frozenset({"pop", "popleft", "popitem", "remove", "discard", "clear"})
_HEAP_REMOVERS = frozenset({"heappop", "heappushpop", "heapreplace"})
_VIEWS = ("items", "keys", "values")  # where they are called, they are some dict's methods

N = TypeVar("N", bound=ast.AST)


class SourceFile:
    def __init__(self, name: str, tree: ast.Module) -> None:
        self.name, self.tree = name, tree
        self.parents = {child: node for node in ast.walk(tree) for child in ast.iter_child_nodes(node)}

    def places(self, kind: type[N] | tuple[type[N], ...]) -> Iterator["Place"]:
        return (Place(self, node) for node in self.parents if isinstance(node, kind))

    def statement_at(self, line: int) -> "Place | None":
        """The innermost one."""
        found = [node for node in self.parents if isinstance(node, ast.stmt) and node.lineno <= line <= end_of(node)]
        return Place(self, found[-1]) if found else None


class Place(NamedTuple):
    file: SourceFile
    node: ast.AST

    @property
    def parent(self) -> "Place":
        return Place(self.file, self.file.parents.get(self.node, self.node))

    @property
    def line(self) -> int:
        return getattr(self.node, "lineno", 0)

    def ancestors(self) -> Iterator[ast.AST]:
        node = self.node
        while node in self.file.parents:
            node = self.file.parents[node]
            yield node

    def enclosing(self, kind: type[N] | tuple[type[N], ...]) -> N | None:
        return next((node for node in self.ancestors() if isinstance(node, kind)), None)

    @property
    def scope(self) -> ast.AST:
        return self.enclosing(FUNCTIONS) or self.file.tree

    @property
    def outer_loop(self) -> ast.AST | None:
        """The outermost loop around it, within its function."""
        found = None
        for node in self.ancestors():
            if isinstance(node, FUNCTIONS):
                break
            found = node if isinstance(node, LOOPS) else found
        return found

    def is_in(self, nodes: Collection[ast.AST]) -> bool:
        return self.node in nodes or any(node in nodes for node in self.ancestors())

    @property
    def is_store(self) -> bool:
        return isinstance(getattr(self.node, "ctx", None), ast.Store)

    @property
    def method(self) -> str:
        """The name of the method that is called on it."""
        access, call = self.parent.node, self.parent.parent.node
        is_called = isinstance(call, ast.Call) and call.func is access
        return access.attr if is_called and isinstance(access, ast.Attribute) else ""

    @property
    def passed_to(self) -> str:
        call = self.parent.node
        return called(call) if isinstance(call, ast.Call) and self.node in call.args else ""

    @property
    def subscript(self) -> ast.Subscript | None:
        parent = self.parent.node
        return parent if isinstance(parent, ast.Subscript) and parent.value is self.node else None

    @property
    def is_fill(self) -> bool:
        parent = self.parent.node
        if isinstance(parent, ast.AugAssign):
            return parent.target is self.node
        stored = self.subscript is not None and self.parent.is_store and not isinstance(self.subscript.slice, ast.Slice)
        return stored or self.method in ADDERS or self.passed_to == "heappush"

    @property
    def is_removal(self) -> bool:
        if self.subscript and not isinstance(self.subscript.ctx, ast.Load):
            return isinstance(self.subscript.ctx, ast.Del) or isinstance(self.subscript.slice, ast.Slice)
        named = self.parent.node.attr if isinstance(self.parent.node, ast.Attribute) else ""  # also as a callback
        return named in _REMOVERS or self.passed_to in _HEAP_REMOVERS


def end_of(node: ast.AST) -> int:
    return getattr(node, "end_lineno", 0) or 0


def parameters(scope: ast.AST) -> list[str]:
    if not isinstance(scope, FUNCTIONS):
        return []
    return [each.arg for each in (*scope.args.posonlyargs, *scope.args.args, *scope.args.kwonlyargs)]


def variable(file: SourceFile, scope: ast.AST, name: str) -> list[Place]:
    """The mentions of a variable of this scope, in nested functions too unless they have their own."""
    found, queue = [], list(ast.iter_child_nodes(scope))
    for node in queue:
        if isinstance(node, ast.Name) and node.id == name:
            found.append(Place(file, node))
        elif not (isinstance(node, FUNCTIONS) and binds(node, name)):
            queue += ast.iter_child_nodes(node)
    return found


def binds(function: ast.AST, name: str) -> bool:
    nodes = list(ast.walk(function))
    if any(isinstance(node, ast.Global | ast.Nonlocal) and name in node.names for node in nodes):
        return False
    stored = (isinstance(node, ast.Name) and node.id == name and isinstance(node.ctx, ast.Store) for node in nodes)
    return name in parameters(function) or any(stored)


def attribute(file: SourceFile, name: str, classes: Collection[str]) -> list[Place]:
    """`self.name` counts only in these classes, if any are given."""
    found = []
    for place in file.places(ast.Attribute):
        if isinstance(node := place.node, ast.Attribute) and node.attr == name:
            if name in _VIEWS and getattr(place.parent.node, "func", None) is node:
                continue
            owner = place.enclosing(ast.ClassDef) if name_of(node.value) == "self" else None
            found += [place] if owner is None or not classes or owner.name in classes else []
    return found


def keyed(file: SourceFile, key: str) -> list[Place]:
    """`table["key"]` and `table.get("key")`."""
    keys = (place.parent for place in file.places(ast.Constant) if getattr(place.node, "value", None) == key)
    return [place for place in keys if isinstance(place.node, ast.Subscript | ast.Call)]
