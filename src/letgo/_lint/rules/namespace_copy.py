"""A kept copy of a module's globals or of a frame's locals."""

import ast
from collections.abc import Iterator

from letgo._lint.classes import receiver
from letgo._lint.diagnostics import Hit, Rule
from letgo._lint.escapes import Fate, callers_drop_result, fate_of, fate_of_variable
from letgo._lint.references import class_of
from letgo._lint.scopes import Module, Scope
from letgo._lint.syntax import assignments, dotted
from letgo._lint.values import has_tensor

_ATTRIBUTES = ("__globals__", "f_globals", "f_locals")
_COPIERS = ("dict", "copy.copy", "collections.OrderedDict", "types.SimpleNamespace", "argparse.Namespace")


def find(module: Module) -> Iterator[Hit]:
    for scope in module.mentioning(*_ATTRIBUTES, "globals()", "locals()"):
        for node in scope.parents:
            if isinstance(node, ast.expr) and (found := _copy(node, scope)) and _matters(*found, scope):
                namespace = ast.unparse(found[0])
                yield Hit(
                    node,
                    f"this copy of `{namespace}` outlives the call, and keeps every value in it alive after its "
                    "variable is gone; copy only the names that are needed",
                    part=found[0] if node in scope.ancestors(found[0]) else None,
                )


def _copy(node: ast.expr, scope: Scope) -> tuple[ast.expr, Fate] | None:
    """The namespace that the node copies whole, and what becomes of the copy."""
    sources: list[ast.expr] = []
    match node:
        case ast.Dict(keys, values):
            sources = [value for key, value in zip(keys, values, strict=True) if key is None]
        case ast.BinOp(left, ast.BitOr(), right):
            sources = [left, right]
        case ast.Call(ast.Attribute(source, "copy"), []):
            sources = [source]
        case ast.Call(ast.Attribute(box, "update")):
            namespace = _namespace_among(_spread(node), scope)
            if not namespace or _namespace_among([box], scope):
                return None
            return namespace, fate_of_variable(box, scope)
        case ast.Call(function) if scope.refers_to(function, *_COPIERS):
            sources = _spread(node)
        case ast.DictComp(_, ast.Name(kept), [ast.comprehension(ast.Tuple([_, ast.Name(each)]), items, [])]):
            sources = [items] if kept == each else []
        case ast.Attribute(_, "f_locals") | ast.Call(ast.Name("locals")):
            # Already a snapshot, or a proxy that holds the frame.
            stored = _namespace_among([node], scope) and fate_of(node, scope) == "stored"
            return (node, "stored") if stored else None
    namespace = _namespace_among(sources, scope)
    return (namespace, fate_of(node, scope)) if namespace else None


def _spread(call: ast.Call) -> list[ast.expr]:
    return [*call.args[:1], *(keyword.value for keyword in call.keywords if keyword.arg is None)]


def _namespace_among(sources: list[ast.expr], scope: Scope) -> ast.expr | None:
    for source in sources:
        match source:
            case ast.Call(ast.Attribute(inner, "items"), []):
                source = inner
        if isinstance(source, ast.Name) and len(values := scope.values(source.id)) == 1 and values[0]:
            source = values[0]
        match source:
            case ast.Attribute(owner, name) if name in _ATTRIBUTES and dotted(owner) != (receiver(scope) or None):
                return source
            case ast.Call(function, []) if scope.refers_to(function, "globals", "locals"):
                return source
    return None


def _matters(namespace: ast.expr, fate: Fate, scope: Scope) -> bool:
    """Another's namespace may hold anything. What is in the file's own can be read from the source."""
    if fate == "dropped" or (fate == "returned" and callers_drop_result(scope)):
        return False
    if isinstance(namespace, ast.Attribute):
        return True
    if ast.unparse(namespace) == "locals()" and scope.is_function:
        kind = class_of(receiver(scope), scope)
        return fate == "stored" and (_has_tensors(scope) or bool(kind and kind.holds_tensors()))
    module = scope.module
    return module.interactive or _has_tensors(module.top) or any(map(_assigns_tensor, module.functions))


def _has_tensors(scope: Scope) -> bool:
    return any(has_tensor(ast.Name(name, ast.Load()), scope) for name in scope.bindings)


def _assigns_tensor(function: Scope) -> bool:
    return any(
        dotted(target) in function.shared and has_tensor(value, function)
        for statement in function.statements
        for target, value in assignments(statement)
    )


RULE = Rule("LG003", "namespace-copy", "A copy of a module's globals or of a frame's locals is kept", find)
