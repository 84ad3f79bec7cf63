"""The statements that add to a variable or an attribute, and whether anything else reads it."""

import ast
import re
from collections.abc import Iterable, Iterator
from typing import Literal, NamedTuple

from letgo._tracing.syntax import called, header, name_of, statements_in

_ADDERS = frozenset({"append", "appendleft", "add", "extend", "insert", "setdefault", "update", "put", "put_nowait"})
_JOINING = re.compile(r"(^|_)(cat|concat|concatenate|[vhd]?stack|append)$")
_SIZES = frozenset({"len", "isinstance", "shape", "size", "numel", "ndim", "dtype", "device", "nbytes"})


class Variable(NamedTuple):
    name: str
    is_attribute: bool

    def is_at(self, node: ast.AST) -> bool:
        return name_of(node) == self.name and isinstance(node, ast.Attribute) == self.is_attribute

    def is_in(self, node: ast.AST) -> bool:
        return any(map(self.is_at, ast.walk(node)))


class Addition(NamedTuple):
    statement: ast.stmt
    # entry: `x.append(y)` or `x[key] = y`. join: `x = cat([x, y])`. sum: `x += y`, which extends a list too.
    kind: Literal["entry", "join", "sum"]


def additions_in(scope: ast.AST, variable: Variable) -> Iterator[Addition]:
    for statement in statements_in(scope):
        if isinstance(statement, ast.Expr) and isinstance(call := statement.value, ast.Call):
            if isinstance(call.func, ast.Attribute) and called(call) in _ADDERS and _is_part(call.func.value, variable):
                yield Addition(statement, "entry")
        elif isinstance(statement, ast.AugAssign) and _is_part(statement.target, variable):
            yield Addition(statement, "sum")
        elif isinstance(statement, ast.Assign):
            targets = [target for target in statement.targets if _is_part(target, variable)]
            if targets and joins(statement.value, variable):
                yield Addition(statement, "join")
            elif targets and _is_term(statement.value, variable):
                yield Addition(statement, "sum")
            elif any(isinstance(one, ast.Subscript) and not isinstance(one.slice, ast.Constant) for one in targets):
                yield Addition(statement, "entry")


def is_joining(node: ast.AST) -> bool:
    return bool(_JOINING.search(called(node)))


def joins(node: ast.AST, variable: Variable) -> bool:
    """Whether it concatenates or stacks the variable."""
    return any(is_joining(inner) and variable.is_in(inner) for inner in ast.walk(node))


def is_consumed(scope: ast.AST, variable: Variable) -> bool:
    """Whether a statement reads its contents, other than to add to them."""
    adding = {addition.statement for addition in additions_in(scope, variable)}
    others = (statement for statement in statements_in(scope) if statement not in adding)
    return _reads((part for statement in others for part in header(statement)), variable)


def _reads(nodes: Iterable[ast.AST], variable: Variable) -> bool:
    for node in nodes:
        if variable.is_at(node):
            if isinstance(getattr(node, "ctx", None), ast.Load):
                return True
        elif not (isinstance(node, ast.Compare) or (called(node) or getattr(node, "attr", "")) in _SIZES) and _reads(
            ast.iter_child_nodes(node), variable
        ):
            return True
    return False


def _is_part(node: ast.AST, variable: Variable) -> bool:
    """The variable, or an item of it at any depth."""
    if isinstance(node, ast.Subscript):
        return _is_part(node.value, variable)
    if isinstance(node, ast.Call) and isinstance(node.func, ast.Attribute) and called(node) == "setdefault":
        return _is_part(node.func.value, variable)
    return variable.is_at(node)


def _is_term(node: ast.AST, variable: Variable) -> bool:
    sides = (node.left, node.right) if isinstance(node, ast.BinOp) else ()
    return any(_is_part(side, variable) or _is_term(side, variable) for side in sides)
