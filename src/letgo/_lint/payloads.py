"""Whether a variable may hold tensors. Many cycles hold only names and numbers, and are not worth a report."""

import ast
import re

from letgo._lint.references import class_of
from letgo._lint.scopes import Scope
from letgo._lint.syntax import Definition, arguments, carried, dotted, is_new_container, is_none, last_name, words
from letgo._lint.values import annotations, contents, has_tensor, is_plain_variable, is_tensor_method, names_tensor

_TENSOR_WORDS = frozenset({"tensor", "tensors", "model", "leaves", "activations", "grads", "logits", "weights"})
_ABOUT_TENSORS = frozenset({"name", "names", "id", "ids", "type", "types", "path", "dir", "config", "meta", "fn"})
_ANYTHING = frozenset({"Any", "object", "PyTree"})
_SEQUENCES = frozenset({"list", "List", "tuple", "Tuple", "Sequence", "Iterable", "Iterator"})
_VIEWS = frozenset({"iter", "list", "tuple", "reversed", "deque", "values", "items", "enumerate"})
_ARRAY_CODE = re.compile(r"torch|numpy|cupy|\bjax\b|[tT]ensor")
_DEPTH = 6


def may_hold_tensors(name: str, scope: Scope) -> bool:
    """Whether a local is seen to hold tensors, or collects whatever a caller passes in."""
    owner = scope.owner(name)
    if owner is None or not owner.is_function:
        return False
    if kind := class_of(name, owner):
        return kind.holds_tensors()
    if is_plain_variable(name, owner) or any(isinstance(node, Definition) for node in owner.bindings[name]):
        return False
    if has_tensor(ast.Name(name), owner):
        return True
    if not _is_untyped(name, owner):
        return False
    if is_named_like_tensor(name) or _is_used_as_tensor(name, owner):
        return True
    if not _ARRAY_CODE.search(owner.module.text):
        return False
    made = owner.values(name)
    # What a walk puts in a set is its record of the nodes it has seen, which are rarely tensors.
    collects = not any(isinstance(value, ast.Set) or dotted(getattr(value, "func", None)) == "set" for value in made)
    added = contents(name, owner) if any(is_new_container(value) or is_none(value) for value in made) else []
    for item, inner in added:
        is_result = collects and inner is not owner and not isinstance(inner.parents[item], ast.Subscript)
        if has_tensor(item, inner) or (is_result and is_callers_data(item, inner)):
            return True
    return any(isinstance(value, ast.Call) and is_callers_data(value, owner) for value in made)


def is_named_like_tensor(name: str) -> bool:
    return name.rpartition("_")[2] in _TENSOR_WORDS and not words(name) & {"num", "n", "use", "is", "has", "include"}


def is_callers_data(value: ast.expr, scope: Scope, depth: int = _DEPTH) -> bool:
    """Whether the value is an argument of any type, or is taken from one."""
    return depth > 0 and any(_is_callers_data(part, scope, depth - 1) for part in carried(value))


def _is_callers_data(value: ast.expr, scope: Scope, depth: int) -> bool:
    match value:
        case ast.Subscript(inner):
            return is_callers_data(inner, scope, depth)
        case ast.Call(ast.Attribute(inner, view), []) | ast.Call(ast.Name(view), [inner]) if view in _VIEWS:
            return is_callers_data(inner, scope, depth)
        case ast.Name(name) if name in scope.bindings and not class_of(name, scope):
            if not _is_untyped(name, scope) or is_plain_variable(name, scope) or _is_something_else(name, scope):
                return False
            for node, given in zip(scope.bindings[name], scope.values(name), strict=True):
                if isinstance(node, ast.arg):
                    return _is_given_data(scope, depth)
                source = given or getattr(scope.statement_of(node), "iter", None)
                if source and is_callers_data(source, scope, depth):
                    return True
    return False


def _is_given_data(function: Scope, depth: int) -> bool:
    """An inner function gets only what the function around it passes in."""
    outer = function.parent
    if not outer or not outer.is_function:
        return True
    calls = (call for call in outer.calls if function.name in map(dotted, (call.func, *call.args)))
    given = (value for call in calls for value in arguments(call))
    return any(has_tensor(value, outer) or is_callers_data(value, outer, depth) for value in given)


def _is_untyped(name: str, scope: Scope) -> bool:
    return all(map(_allows_anything, annotations(name, scope)))


def _allows_anything(annotation: ast.expr) -> bool:
    if isinstance(annotation, ast.Subscript):
        last = annotation.slice.elts[-1:] if isinstance(annotation.slice, ast.Tuple) else [annotation.slice]
        return last_name(annotation.value) != "Callable" and any(map(_allows_anything, last))
    return last_name(annotation) in _ANYTHING | _SEQUENCES | {"dict", "set"} or names_tensor(annotation)


def _is_something_else(name: str, scope: Scope) -> bool:
    """Whether it is used as text or called, or the name says that it is not data."""
    uses = [(use, scope.parents[use]) for use in scope.uses.get(name, ())]
    return bool(words(name) & (_ABOUT_TENSORS | {"key", "prefix", "index", "idx", "depth", "i", "k"})) or any(
        isinstance(outer, ast.FormattedValue) or getattr(outer, "func", None) is use for use, outer in uses
    )


def _is_used_as_tensor(name: str, owner: Scope) -> bool:
    for scope in (owner, *(inner for inner in owner.inner.values() if name in inner.free)):
        for call in scope.calls:
            if isinstance(call.func, ast.Attribute) and dotted(call.func.value) == name and is_tensor_method(call):
                return True
            in_torch = scope.qualified(call.func).rpartition(".")[0] in ("torch", "torch.nn.functional")
            takes_data = not has_tensor(call, scope) or last_name(call.func) in ("cat", "stack", "matmul")
            if in_torch and takes_data and name in map(dotted, arguments(call)[:1]):
                return True
        products = (node for node in scope.parents if isinstance(node, ast.BinOp) and isinstance(node.op, ast.MatMult))
        if any(name in (dotted(node.left), dotted(node.right)) for node in products):
            return True
    return False
