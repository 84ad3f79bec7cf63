"""Questions about a file's statements and functions that need no control flow."""

import ast
from collections import defaultdict
from collections.abc import Iterable, Iterator
from functools import cached_property

Function = ast.FunctionDef | ast.AsyncFunctionDef
Loop = ast.For | ast.AsyncFor | ast.While
_BLOCKS = ("body", "orelse", "finalbody", "handlers", "cases")


class Outline:
    """A file's functions by qualified name, and who calls whom. Calls are matched by their last name alone."""

    def __init__(self, tree: ast.Module) -> None:
        self.tree = tree
        self.functions: list[tuple[str, Function]] = list(_functions_in(tree, ""))

    @cached_property
    def called(self) -> set[str]:
        """By its functions and by its own statements."""
        return names_called([self.tree])

    @cached_property
    def callers(self) -> dict[str, set[str]]:
        found = defaultdict(set)
        for _, function in self.functions:
            for name in names_called([function]):
                found[name].add(function.name)
        return found


def leading_to(names: Iterable[str], outlines: Iterable[Outline]) -> set[str]:
    """These names, and those of the functions that call them, directly or not."""
    queue, files = list(names), list(outlines)
    found = set(queue)
    for name in queue:
        more = {caller for outline in files for caller in outline.callers.get(name, ())} - found
        found |= more
        queue += more
    return found


def called(node: ast.AST) -> str:
    """The last name of what a call calls."""
    return name_of(node.func) if isinstance(node, ast.Call) else ""


def name_of(node: ast.AST) -> str:
    """Of a variable or an attribute."""
    return node.id if isinstance(node, ast.Name) else node.attr if isinstance(node, ast.Attribute) else ""


def names_called(nodes: Iterable[ast.AST]) -> set[str]:
    return {called(inner) for node in nodes for inner in ast.walk(node)} - {""}


def loads(nodes: Iterable[ast.AST]) -> Iterator[ast.Name | ast.Attribute]:
    for inner in (inner for node in nodes for inner in ast.walk(node)):
        if isinstance(inner, ast.Name | ast.Attribute) and isinstance(inner.ctx, ast.Load):
            yield inner


def base_of(node: ast.AST) -> ast.AST:
    """The `a` of `a.b[0].c()`."""
    while isinstance(node, ast.Attribute | ast.Subscript | ast.Starred | ast.Call):
        node = node.func if isinstance(node, ast.Call) else node.value
    return node


def header(statement: ast.AST) -> list[ast.AST]:
    """Its parts, without its blocks."""
    fields = (value for name, value in ast.iter_fields(statement) if name not in _BLOCKS)
    parts = (part for value in fields for part in (value if isinstance(value, list) else [value]))
    return [part for part in parts if isinstance(part, ast.AST)]


def statements_in(node: ast.AST) -> Iterator[ast.stmt]:
    """In order, without those of the functions and classes that it defines."""
    for child in (child for name in _BLOCKS for child in getattr(node, name, ())):
        if isinstance(child, ast.stmt):
            yield child
        if not isinstance(child, Function | ast.ClassDef):
            yield from statements_in(child)


def spans(node: ast.stmt | ast.ExceptHandler, line: int) -> bool:
    return node.lineno <= line <= (node.end_lineno or node.lineno)


def loops_around(scope: ast.AST, line: int) -> list[Loop]:
    """Innermost first."""
    return [node for node in statements_in(scope) if isinstance(node, Loop) and spans(node, line)][::-1]


def _functions_in(node: ast.AST, prefix: str) -> Iterator[tuple[str, Function]]:
    for statement in statements_in(node):
        if isinstance(statement, ast.ClassDef):
            yield from _functions_in(statement, f"{prefix}{statement.name}.")
        elif isinstance(statement, Function):
            yield prefix + statement.name, statement
            yield from _functions_in(statement, f"{prefix}{statement.name}.<locals>.")
