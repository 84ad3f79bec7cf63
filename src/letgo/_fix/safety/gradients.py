"""Whether a value may reach a backward pass that a trial run would not show."""

import ast
from collections.abc import Iterable, Iterator

from letgo._fix.project import Project, Site
from letgo._fix.safety import names
from letgo._lint.syntax import ADDERS, arguments, last_name

# Not `sample`: in diffusers, both `.sample` and `.sample()` have a graph.
_ENDS_GRAPH = frozenset({
    "detach", "item", "tolist", "numpy", "data", "grad", "shape", "size", "dim", "ndim", "numel", "dtype", "device",
    "argmax", "argmin", "argsort", "long", "int", "bool", "eq", "ne", "gt", "lt", "ge", "le", "multinomial",
    "indices", "zeros_like", "ones_like", "randn_like", "rand_like", "empty_like", "isfinite", "isnan",
})  # fmt: skip
_PLAIN_RESULTS = frozenset({"float", "len", "str", "repr", "print", "range", "isinstance", "round", "format"})
_CALLED_AS_OBJECTS = ("forward", "__call__")


def is_backward(site: Site) -> bool:
    if not isinstance(site.node, ast.Call):
        return False
    name = names.called_name(site)
    return name in ("backward", "manual_backward") or (name == "grad" and any(arguments(site.node)))


def ends_graph(node: ast.AST) -> bool:
    if isinstance(node, ast.Call):
        return last_name(node.func) in _ENDS_GRAPH or getattr(node.func, "id", "") in _PLAIN_RESULTS
    return isinstance(node, ast.Compare | ast.JoinedStr) or getattr(node, "attr", "") in _ENDS_GRAPH


def may_have_graph(value: Site) -> bool:
    pending = [value.node]
    for node in pending:
        if not isinstance(node, ast.Name):
            pending += () if ends_graph(node) else ast.iter_child_nodes(node)
        elif (owner := value.scope.owner(node.id)) and node.id not in value.file.module.imports:
            if not all(isinstance(given, ast.Constant) for given in owner.values(node.id)):
                return True
        elif node.id in value.file.module.imports and not value.scope.qualified(node).startswith("torch"):
            return True
    return False


class Trace:
    """Follows values forward from one statement, through variables, attributes, calls and returns.

    A backward pass that is sure to run whenever that statement does is no objection: the trial's weights judge it.
    """

    def __init__(self, start: Site, project: Project) -> None:
        self._start, self._project = start, project
        self._around = {*start.scope.ancestors(start.statement)}
        self._seen: set[tuple[ast.AST, bool, bool]] = set()
        self._queue: list[tuple[Site, bool, bool]] = []

    def from_values(self, values: Iterable[Site], is_inner: bool = False) -> "Trace":
        """`is_inner` values are in a call whose result is followed already."""
        for value in values:
            self._push(value, is_inner, True)
        return self

    def from_store(self, target: Site) -> "Trace":
        self._store(target, False, True)
        return self

    def backward_passes(self) -> Iterator[Site]:
        for site, is_inner, is_sure in self._queue:
            is_sure = is_sure and self._runs_with_start(site)
            if (found := self._climb(site, is_inner, is_sure)) and not is_sure:
                yield found

    def objection(self) -> str:
        found = next(self.backward_passes(), None)
        return f"gradients may flow through it to {found.quote()}" if found else ""

    def _runs_with_start(self, site: Site) -> bool:
        if not self._project.is_whole or site.scope is not self._start.scope:
            return False
        outer = [node for node in site.scope.ancestors(site.node) if node not in self._around]
        is_skipped = any(isinstance(node, ast.Continue | ast.Break | ast.Return) for node in site.scope.statements[:-1])
        choices = (ast.If, ast.IfExp, ast.BoolOp, ast.For, ast.While, ast.Try, ast.Match, ast.Lambda)
        return not is_skipped and not any(isinstance(node, choices) for node in outer)

    def _push(self, site: Site, is_inner: bool, is_sure: bool) -> None:
        if (site.node, is_inner, is_sure) not in self._seen:
            self._seen.add((site.node, is_inner, is_sure))
            self._queue.append((site, is_inner, is_sure))

    def _climb(self, site: Site, is_inner: bool, is_sure: bool) -> Site | None:
        while not isinstance(site.node, ast.stmt):
            child, site = site.node, site.at(site.parent)
            if is_backward(site):
                return site
            if ends_graph(site.node) or child in (getattr(site.node, part, None) for part in ("test", "slice")):
                return None
            match site.node:
                case ast.Call(function) if child is not function:
                    self._pass(site, getattr(child, "value", child) if isinstance(child, ast.keyword) else child)
                    if isinstance(function, ast.Attribute) and (function.attr in ADDERS or function.attr[-1] == "_"):
                        self._store(site.at(function.value), is_inner, is_sure)
                case ast.Assign(targets):
                    for target in targets:
                        self._store(site.at(target), is_inner, is_sure)
                case ast.AugAssign(target) | ast.AnnAssign(target) | ast.NamedExpr(target) | ast.For(target):
                    self._store(site.at(target), is_inner, is_sure)
                case ast.Return() | ast.Yield() | ast.YieldFrom() if not is_inner:
                    if site.scope.name == "training_step":  # Lightning calls backward on its result
                        return site
                    for call in self._calls_of(site):
                        self._push(call, False, False)
        return None

    def _pass(self, call: Site, argument: ast.AST) -> None:
        assert isinstance(call.node, ast.Call)
        for use in names.parameter_uses(call, argument, self._project) if argument in arguments(call.node) else ():
            self._push(use, True, False)

    def _calls_of(self, site: Site) -> Iterator[Site]:
        if site.scope.name not in _CALLED_AS_OBJECTS:
            yield from (names.call_of(use) or use for use in names.function_uses(site, self._project))
            return
        places = (pair for word in ("backward", "grad") for pair in self._project.mentioning(word, site.file))
        for file, scope in places:  # any call may be of this module
            yield from (
                Site(file, scope, part)
                for call in scope.calls
                if is_backward(Site(file, scope, call))
                for part in (call.func,)
            )

    def _store(self, target: Site, is_inner: bool, is_sure: bool) -> None:
        match target.node:
            case ast.Name(name):
                for use in names.later_uses(name, target, self._project):
                    self._push(use, is_inner and use.scope is target.scope, is_sure)
            case ast.Attribute(_, name):
                for use in filter(names.is_load, names.attribute_uses(name, target.file, self._project)):
                    self._push(use, False, False)
            case ast.Subscript(inner) | ast.Starred(inner) | ast.Call(ast.Attribute(inner)):
                self._store(target.at(inner), is_inner, is_sure)
            case ast.Tuple(parts) | ast.List(parts):
                for part in parts:
                    self._store(target.at(part), is_inner, is_sure)
