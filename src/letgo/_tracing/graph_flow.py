"""Follows a tensor's autograd graph through the rest of a function, to see whether a backward pass can get it."""

import ast
from collections.abc import Collection, Iterable
from enum import Flag, auto

from letgo._tracing.liveness import Scope, Step
from letgo._tracing.syntax import Outline, base_of, called, header, leading_to, name_of

# What these give has no graph.
_DETACHING = frozenset(
    {"detach", "data", "item", "tolist", "numpy", "argmax", "argmin", "argsort", "multinomial", "eq", "ne", "long"}
    | {"shape", "size", "numel", "dim", "device", "dtype", "format"}
)
_PLAIN_BUILTINS = frozenset({"float", "int", "bool", "len", "str", "repr", "print"})
_OUTPUTS = frozenset({"save", "save_image", "dump", "write", "debug", "info", "warning", "add_scalar", "add_image"})
_ADDERS = frozenset({"append", "extend", "insert"})


class Fate(Flag):
    DROPPED = 0
    RETURNED = auto()
    UNKNOWN = auto()  # it is stored or handed where the source does not show what happens
    WALKED = auto()


def is_backward(name: str) -> bool:
    return "backward" in name or name == "grad"


def fate_of(scope: Scope, outline: Outline, start: Step, names: Iterable[str], results: Collection[ast.AST]) -> Fate:
    """Of the graph that these variables have during a step, or that these expressions of it are about to give."""
    flow = _Flow(scope, leading_to(filter(is_backward, outline.called), [outline]))
    pending = [(start, flow.through(start, frozenset(names), results))]
    entering: dict[Step, frozenset[str]] = {}
    while pending:
        step, holders = pending.pop()
        for other in (*step.following, *step.handlers):
            if not holders <= (known := entering.get(other, frozenset())):
                entering[other] = known | holders
                pending.append((other, flow.through(other, known | holders, ())))
    return flow.fate


class _Flow:
    def __init__(self, scope: Scope, walkers: Collection[str]) -> None:
        self.fate = Fate.DROPPED
        self._scope, self._walkers = scope, walkers
        self._own = {name for step in scope.steps for name in step.binds}
        self._holders: frozenset[str] = frozenset()
        self._results: Collection[ast.AST] = ()

    def through(self, step: Step, holders: frozenset[str], results: Collection[ast.AST]) -> frozenset[str]:
        """The variables that have the graph after this step."""
        self._holders, self._results = holders, results
        statement, parts = step.statement, header(step.statement)
        gaining: set[str] = set()
        for node in (inner for part in parts for inner in ast.walk(part)):
            if isinstance(node, ast.Call) and called(node) in self._walkers and self._is_given(node):
                self.fate |= Fate.WALKED
            elif isinstance(node, ast.Yield | ast.YieldFrom | ast.NamedExpr | ast.Lambda) and self._carries(node):
                self.fate |= Fate.UNKNOWN
        if isinstance(statement, ast.Expr):
            gaining = self._after_call(statement.value)
        elif any(map(self._carries, parts)):
            self.fate |= Fate.RETURNED if isinstance(statement, ast.Return) else Fate.DROPPED
            gaining = set(step.binds).union(*(self._stored(node) for part in parts for node in ast.walk(part)))
        if isinstance(statement, ast.For) and self._carries(statement.iter):
            gaining |= {name_of(node) for node in ast.walk(statement.target)} - {""}
        if any(map(self._scope.is_opaque, holders | gaining)):
            self.fate |= Fate.UNKNOWN
        return holders - step.binds | gaining

    def _after_call(self, node: ast.expr) -> set[str]:
        """A call whose result is dropped is made for its effect."""
        if not isinstance(node, ast.Call) or called(node) in _OUTPUTS | _PLAIN_BUILTINS or not self._is_given(node):
            return set()
        if called(node) in _ADDERS:
            return self._container(node.func)
        self.fate |= Fate.UNKNOWN
        return set()

    def _stored(self, node: ast.AST) -> set[str]:
        is_part = isinstance(node, ast.Attribute | ast.Subscript) and isinstance(node.ctx, ast.Store)
        return self._container(node) if is_part else set()

    def _container(self, node: ast.AST) -> set[str]:
        name = name_of(base_of(node))
        if name not in self._own:  # an argument or a global, which outlives the call
            self.fate |= Fate.UNKNOWN
        return {name}

    def _is_given(self, call: ast.Call) -> bool:
        return any(map(self._carries, ast.iter_child_nodes(call)))

    def _carries(self, node: ast.AST) -> bool:
        if isinstance(node, ast.Name):
            return node.id in self._holders and isinstance(node.ctx, ast.Load)
        function = node.func if isinstance(node, ast.Call) else node
        if isinstance(function, ast.Attribute) and function.attr in _DETACHING:
            return False
        if isinstance(node, ast.Compare | ast.JoinedStr) or getattr(function, "id", "") in _PLAIN_BUILTINS:
            return False
        return node in self._results or any(map(self._carries, ast.iter_child_nodes(node)))
