"""Small questions about syntax trees. None recurses, since generated code can be deep."""

import ast
import re
from collections.abc import Iterator

Function = ast.FunctionDef | ast.AsyncFunctionDef
Definition = ast.FunctionDef | ast.AsyncFunctionDef | ast.ClassDef
Loop = ast.For | ast.AsyncFor | ast.While
Comprehension = ast.ListComp | ast.SetComp | ast.DictComp | ast.GeneratorExp

ADDERS = frozenset({"append", "appendleft", "add", "insert", "extend", "setdefault", "update", "put"})
_CONTAINERS = ("list", "dict", "set", "deque", "defaultdict", "OrderedDict")
_WORD = re.compile(r"[A-Z]+(?![a-z])|[A-Z]?[a-z]+")


def dotted(node: ast.AST | None) -> str:
    """`a.b.c` as text, or "" for any other kind of expression."""
    parts = []
    while isinstance(node, ast.Attribute):
        parts.append(node.attr)
        node = node.value
    return ".".join([node.id, *reversed(parts)]) if isinstance(node, ast.Name) else ""


def last_name(node: ast.AST | None) -> str:
    return node.attr if isinstance(node, ast.Attribute) else node.id if isinstance(node, ast.Name) else ""


def root_name(node: ast.AST) -> str:
    """The `a` of `a.b[0].c()`."""
    while isinstance(node, ast.Attribute | ast.Subscript | ast.Call):
        node = node.func if isinstance(node, ast.Call) else node.value
    return node.id if isinstance(node, ast.Name) else ""


def words(name: str) -> set[str]:
    """The words of a snake_case or camelCase name."""
    return {word.lower() for word in _WORD.findall(name)}


def is_none(node: ast.AST | None) -> bool:
    return isinstance(node, ast.Constant) and node.value is None


def is_new_container(node: ast.AST | None) -> bool:
    if isinstance(node, ast.BinOp):  # as in [None] * n
        node = node.left
    made = isinstance(node, ast.Call) and last_name(node.func) in _CONTAINERS
    return made or isinstance(node, ast.List | ast.Dict | ast.Set | ast.ListComp | ast.DictComp)


def names_in(node: ast.AST) -> set[str]:
    return {part.id for part in ast.walk(node) if isinstance(part, ast.Name)}


def arguments(call: ast.Call) -> list[ast.expr]:
    return [*call.args, *(keyword.value for keyword in call.keywords)]


def parameters(node: Function | ast.Lambda) -> list[ast.arg]:
    given = node.args
    return [*given.posonlyargs, *given.args, *given.kwonlyargs, *filter(None, [given.vararg, given.kwarg])]


def defaults(node: Function | ast.Lambda) -> list[ast.expr]:
    return [*node.args.defaults, *filter(None, node.args.kw_defaults)]


def blocks(node: ast.AST) -> Iterator[list[ast.stmt]]:
    """The lists of statements directly under a statement."""
    yield getattr(node, "body", [])
    for clause in getattr(node, "handlers", None) or getattr(node, "cases", ()):
        yield clause.body
    yield getattr(node, "orelse", [])
    yield getattr(node, "finalbody", [])


def walk(*roots: ast.AST) -> Iterator[ast.AST]:
    """Like `ast.walk`, but leaves out the bodies of functions and classes, which run elsewhere."""
    pending = list(roots)
    while pending:
        node = pending.pop()
        yield node
        pending.extend(children(node))


def children(node: ast.AST) -> list[ast.AST]:
    if isinstance(node, Function):
        return [*node.decorator_list, *defaults(node)]
    if isinstance(node, ast.ClassDef):
        return [*node.decorator_list, *node.bases]
    return [] if isinstance(node, ast.Name | ast.Constant) else list(ast.iter_child_nodes(node))


def carried(node: ast.expr) -> Iterator[ast.expr]:
    """The expressions whose values this one is, or holds: `x` and `y` of `(x, [y])` and of `x or y`."""
    pending = [node]
    while pending:
        match node := pending.pop():
            case ast.BoolOp(ast.And(), parts):  # an earlier operand is the result only if it is empty
                pending.append(parts[-1])
            case ast.Tuple(elts=parts) | ast.List(elts=parts) | ast.Set(elts=parts) | ast.BoolOp(values=parts):
                pending.extend(parts)
            case ast.Dict():
                pending.extend([*filter(None, node.keys), *node.values])
            case ast.IfExp():
                pending.extend([node.body, node.orelse])
            case ast.Starred(value=value) | ast.NamedExpr(value=value):
                pending.append(value)
            case ast.Call(func=function, args=[_, value]) if last_name(function) == "cast":
                pending.append(value)
            case _:
                yield node


def assignments(statement: ast.AST) -> Iterator[tuple[ast.expr, ast.expr]]:
    """Each target with its value. `a, b = x, y` gives two pairs, and `a, b = f()` gives one."""
    if isinstance(statement, ast.Assign):
        pending = [(target, statement.value) for target in statement.targets]
    elif isinstance(statement, ast.AnnAssign | ast.NamedExpr) and statement.value:
        pending = [(statement.target, statement.value)]
    else:
        return
    while pending:
        target, value = pending.pop()
        if (
            isinstance(target, ast.Tuple | ast.List)
            and isinstance(value, ast.Tuple | ast.List)
            and len(target.elts) == len(value.elts)
        ):
            pending.extend(zip(target.elts, value.elts, strict=True))
        else:
            yield target, value


def additions(node: ast.AST) -> Iterator[tuple[ast.expr, ast.expr]]:
    """Each container that this puts something in, with the thing: `box.append(x)`, `box[key] = x`, `box += [x]`."""
    match node.value if isinstance(node, ast.Expr) else node:
        case ast.Call(func=ast.Attribute(value=box, attr=method)) as call if method in ADDERS:
            yield from ((box, value) for value in arguments(call))
        case ast.AugAssign(target=box, op=ast.Add() | ast.BitOr(), value=ast.List() | ast.Dict() as value):
            yield box, value
    for target, item in assignments(node):
        if isinstance(target, ast.Subscript):
            yield target.value, target.slice
            yield target.value, item
