"""What the source shows of a value: that it is a tensor, or that it cannot hold one."""

import ast
import re

from letgo._lint.scopes import Scope
from letgo._lint.syntax import Function, additions, arguments, carried, dotted, last_name, root_name


def _set(text: str) -> frozenset[str]:
    return frozenset(text.split())


_ARRAY_LIBRARIES = ("torch.", "numpy.", "cupy.", "jax.numpy.")
_FACTORIES = _set(
    "tensor as_tensor asarray array from_numpy empty zeros ones full rand randn randint arange linspace eye cat "
    "concatenate stack empty_like zeros_like ones_like full_like rand_like randn_like empty_strided load matmul"
)
_TENSOR_METHODS = _set(
    "cuda cpu detach softmax log_softmax unsqueeze squeeze contiguous permute requires_grad_ pin_memory argmax "
    "new_zeros new_empty new_ones new_full masked_fill data_ptr half bfloat16 zero_ copy_ mul_ add_ matmul"
)
_LAYER = re.compile(
    r"torch\.nn\.(\w+\.)*(Parameter\w*|Buffer|(Lazy)?(Linear|Conv\w+|BatchNorm\dd)|Bilinear|Embedding\w*|(Layer|Group|RMS)Norm"
    r"|(LSTM|GRU|RNN)(Cell)?|MultiheadAttention|Transformer\w*|Sequential|ModuleList|ModuleDict)"
)
_TENSOR_TYPE = re.compile(
    r"(?<!Fake)Tensor\b|\bndarray\b|\bNDArray\b|\bjax\.Array\b|\bnn\.(Module|Parameter)\b|\bOptimizer\b"
)
_SCALARS = _set("int float bool str bytes complex None dtype device Size Path PathLike Pattern type Type")
_CONTAINERS = _set(
    "list set frozenset dict tuple deque defaultdict OrderedDict Counter List Set FrozenSet Dict Tuple Sequence "
    "Mapping Iterable Collection Optional Union OrderedSet"
)
_PLAIN_CALLS = _set("len int float bool str repr id hash range isinstance hasattr callable type any all ord chr bytes")
_PLAIN_METHODS = _set(
    "item size dim numel tolist join format strip lstrip rstrip lower upper startswith endswith splitlines count"
)
_PLAIN_ATTRIBUTES = _set("shape ndim dtype device name __name__ __qualname__ __module__ __class__")
_PLAIN_LIBRARIES = ("os.", "re.", "math.", "time.", "logging.", "pathlib.", "itertools.count", "io.StringIO")
_DEPTH = 6


def names_tensor(annotation: ast.expr | None) -> bool:
    if annotation is None:
        return False
    text = ast.unparse(annotation)
    return bool(_TENSOR_TYPE.search(text)) and not re.search(r"Callable|[tT]ype\[", text)


def is_tensor_method(call: ast.Call) -> bool:
    return isinstance(call.func, ast.Attribute) and call.func.attr in _TENSOR_METHODS


def has_tensor(value: ast.expr, scope: Scope, depth: int = _DEPTH) -> bool:
    """Whether the value is, or holds, an array or a layer with weights. False where the source does not show it."""
    return depth > 0 and any(_is_tensor(part, scope, depth - 1) for part in carried(value))


def _is_tensor(value: ast.expr, scope: Scope, depth: int) -> bool:
    match value:
        case ast.Call(function):
            name = scope.qualified(function)
            if (name.startswith(_ARRAY_LIBRARIES) and last_name(function) in _FACTORIES) or _LAYER.fullmatch(name):
                return True
            if not isinstance(function, ast.Attribute) or function.attr in _PLAIN_METHODS | {"data_ptr"}:
                return False
            return is_tensor_method(value) or has_tensor(function.value, scope, depth)
        case ast.BinOp(left, _, right):
            return has_tensor(left, scope, depth) or has_tensor(right, scope, depth)
        case ast.Subscript(inner) | ast.ListComp(inner) | ast.DictComp(_, inner):
            return has_tensor(inner, scope, depth)
        case ast.Name(name) if owner := scope.owner(name):
            return any(map(names_tensor, annotations(name, owner))) or any(
                given and has_tensor(given, owner, depth) for given in owner.values(name)
            )
    return False


def annotations(name: str, scope: Scope) -> list[ast.expr]:
    declarations = [node if isinstance(node, ast.arg) else scope.parents[node] for node in scope.bindings[name]]
    return [node.annotation for node in declarations if isinstance(node, ast.arg | ast.AnnAssign) and node.annotation]


def names_plain(annotation: ast.expr) -> bool:
    """Whether a type has room only for numbers, text and the like."""
    match annotation:
        case ast.Constant(str(text)):
            return set(re.findall(r"(\w+)(?![\w.\[])", text)) <= _SCALARS
        case ast.Constant():
            return True
        case ast.Subscript(generic, inner):
            name = last_name(generic)
            return name in ("Literal", "type", "Type", "Pattern") or (name in _CONTAINERS and names_plain(inner))
        case ast.Tuple(parts):
            return all(map(names_plain, parts))
        case ast.BinOp(left, _, right):
            return names_plain(left) and names_plain(right)
    return last_name(annotation) in _SCALARS


def is_plain(value: ast.expr | None, scope: Scope, depth: int = _DEPTH) -> bool:
    """Whether the value surely holds no tensor."""
    return value is not None and depth > 0 and all(_is_plain(part, scope, depth - 1) for part in carried(value))


def _is_plain(value: ast.expr, scope: Scope, depth: int) -> bool:
    match value:
        case ast.Constant() | ast.JoinedStr() | ast.UnaryOp(ast.Not()):
            return True
        case ast.Compare(_, [ast.Is() | ast.IsNot() | ast.In() | ast.NotIn()]):
            return True
        case ast.BinOp(left, _, right) | ast.Compare(left, _, [right]) | ast.DictComp(left, right):
            return is_plain(left, scope, depth) and is_plain(right, scope, depth)
        case ast.UnaryOp(_, inner) | ast.Subscript(inner) | ast.ListComp(inner) | ast.SetComp(inner):
            return is_plain(inner, scope, depth)
        case ast.Attribute(_, attribute):
            return attribute in _PLAIN_ATTRIBUTES
        case ast.Call(function):
            if dotted(function) in _PLAIN_CALLS or scope.qualified(function).startswith(_PLAIN_LIBRARIES):
                return True
            if last_name(function) in _CONTAINERS | {"min", "max", "sorted"}:
                return all(dotted(given) in _CONTAINERS or is_plain(given, scope, depth) for given in arguments(value))
            return isinstance(function, ast.Attribute) and function.attr in _PLAIN_METHODS
        case ast.Name(name):
            return is_plain_variable(name, scope, depth)
    return False


def is_plain_variable(name: str, scope: Scope, depth: int = _DEPTH) -> bool:
    owner = scope.owner(name)
    if owner is None:
        return name in _SCALARS
    if declared := annotations(name, owner):
        return all(map(names_plain, declared))
    for node, value in zip(owner.bindings[name], owner.values(name), strict=True):
        if isinstance(node, ast.arg) and isinstance(owner.node, Function):
            value = _default(node, owner.node)
            if not isinstance(value, ast.Constant) or value.value is None:
                return False
        elif isinstance(step := owner.parents[node], ast.AugAssign):
            if not is_plain(step.value, owner, depth - 1):
                return False
        elif not isinstance(node, ast.Import | ast.ImportFrom) and not is_plain(value, owner, depth):
            return False
    return depth > 0 and all(is_plain(item, inner, depth - 1) for item, inner in contents(name, owner))


def _default(parameter: ast.arg, function: Function) -> ast.expr | None:
    given = function.args
    positional = zip(reversed([*given.posonlyargs, *given.args]), reversed(given.defaults), strict=False)
    return dict([*positional, *zip(given.kwonlyargs, given.kw_defaults, strict=True)]).get(parameter)


def contents(name: str, owner: Scope) -> list[tuple[ast.expr, Scope]]:
    """What is later put in a variable or its container, by its scope or by the functions that share it."""
    found: list[tuple[ast.expr, Scope]] = []
    scopes = [owner]
    for scope in scopes:
        scopes.extend(inner for inner in scope.inner.values() if name in inner.free)
        for statement in {scope.statement_of(use) for use in scope.uses.get(name, ())}:
            found.extend((item, scope) for box, item in additions(statement) if root_name(box) == name)
            if scope is not owner and isinstance(statement, ast.Assign | ast.AugAssign):
                targets = statement.targets if isinstance(statement, ast.Assign) else [statement.target]
                found.extend((statement.value, scope) for target in targets if dotted(target) == name)
    return found
