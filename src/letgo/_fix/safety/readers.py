"""Whether anything in the project may read a value that is stored in a container or an attribute."""

import ast
import re
from collections.abc import Iterator

from letgo._fix.project import Project, Site
from letgo._fix.safety import names
from letgo._lint.classes import decorators
from letgo._lint.scopes import Scope
from letgo._lint.syntax import assignments, dotted, is_new_container, is_none, last_name

Key = str | int | None  # of a dict or a tuple; None is any entry
Route = tuple[Key, ...]  # from an object to the value

ADDERS = frozenset({"append", "appendleft", "add", "put", "put_nowait", "set"})
_MAX_DEPTH = 5
_QUEUES = ("Queue", "SimpleQueue", "LifoQueue", "WeakKeyDictionary", "ContextVar")
_REFLECTION = re.compile(r"\bvars\(|__dict__|\bas(?:dict|tuple)\(|\bpickle\.|\bdill\.|\bgetattr\([^,]+,\s*[^\s\"']")
_PLAIN_BASES = ("object", "ABC", "Module", "LightningModule", "Generic")
_PLAIN_DECORATORS = frozenset({"staticmethod", "classmethod", "no_grad", "inference_mode", "autocast", "compile"})
_BY_NAME = frozenset({"locals", "vars", "eval", "exec", "globals"})
_READ_BY_TORCH = ("forward", "training", "weight", "bias", "grad", "data", "requires_grad")


class Reader(Exception):
    """Something may read the value."""


class Readers:
    """Follows one value through every container that carries it. Whatever it cannot follow counts as a reader."""

    def __init__(self, project: Project) -> None:
        self._project = project
        self._seen: set[tuple[ast.AST, Route]] = set()
        self._queue: list[tuple[Site, Route]] = []
        self.is_counted = False  # its place in the container matters, as to `len` and `in`
        self.is_in_set = False  # where its value decides whether it takes a place
        self.containers: set[str] = set()

    def objection(self, value: Site) -> str:
        try:
            self._queue.append((value, ()))
            for site, route in self._queue:
                self._follow(site, route)
        except Reader as reader:
            return str(reader)
        return "the size of the set may be read" * (self.is_in_set and self.is_counted)

    def _push(self, site: Site, route: Route) -> None:
        if len(route) > _MAX_DEPTH:
            raise _may_read(site)
        if (site.node, route) not in self._seen:
            self._seen.add((site.node, route))
            self._queue.append((site, route))

    def _follow(self, site: Site, route: Route) -> None:
        node, outer = site.node, site.at(site.parent)
        match outer.node:
            case ast.Expr():
                pass
            case ast.Tuple(parts) | ast.List(parts) if not any(isinstance(part, ast.Starred) for part in parts):
                is_fixed = isinstance(outer.node, ast.Tuple)
                self._push(outer, (parts.index(node) if is_fixed else None, *route))  # type: ignore[arg-type]
            case ast.Dict(keys, values) if node in values and (key := keys[values.index(node)]):
                self._push(outer, (_key(key), *route))
            case ast.ListComp(element) | ast.GeneratorExp(element) if element is node:
                self._push(outer, (None, *route))
            case ast.Assign(targets):
                for target in targets:
                    self._bind(site.at(target), route)
            case ast.AnnAssign(target):
                self._bind(site.at(target), route)
            case ast.Return() if site.scope.is_function:
                self._return(site, route)
            case ast.keyword(name) if name and dotted(getattr(outer.parent, "func", None)) == "dict":
                self._push(outer.at(outer.parent), (name, *route))
            case ast.keyword():
                self._pass(outer.at(outer.parent), node, route)
            case ast.Call(function) if function is not node:
                self._pass(outer, node, route)
            case _ if route:
                self._open(site, outer, route)
            case _:
                raise _may_read(site)

    def _open(self, site: Site, outer: Site, route: Route) -> None:
        """A use of a container that has the value somewhere in it."""
        is_direct = len(route) == 1
        match outer.node:
            case ast.Subscript(box, index, context) if box is site.node:
                if isinstance(index, ast.Slice) and route[0] is None:
                    self._push(outer, route)
                elif _may_match(_key(index), route[0]) and names.is_load(outer):
                    self.is_counted |= is_direct
                    self._push(outer, route[1:])
                self.is_counted |= is_direct and isinstance(context, ast.Del)
            case ast.For(target, source) | ast.comprehension(target, source) if source is site.node and not route[0]:
                self.is_counted |= is_direct
                self._bind(site.at(target), route[1:])
            case ast.Attribute(_, method) if call := names.call_of(outer):
                assert isinstance(call.node, ast.Call)
                if method in ("get", "pop", "popleft"):
                    if not call.node.args or _may_match(_key(call.node.args[0]), route[0]):
                        self.is_counted |= is_direct
                        self._push(call, route[1:])
                elif method not in (*ADDERS, "clear", "extend"):
                    raise _may_read(site)
            case ast.Compare(_, [ast.In() | ast.NotIn()], [box]) if box is site.node and self._is_keyed(site):
                self.is_counted |= is_direct
            case ast.If() | ast.While() | ast.UnaryOp(ast.Not()):
                self.is_counted |= is_direct
            case _:
                raise _may_read(site)

    def _is_keyed(self, box: Site) -> bool:
        """`in` compares the entries of a list, but only the keys of a dict."""
        made = list(_made(box, self._project))
        return bool(made) and all(isinstance(value, ast.Dict) for value in made)

    def _pass(self, call: Site, argument: ast.AST, route: Route) -> None:
        assert isinstance(call.node, ast.Call)
        function, given = call.node.func, call.node.args
        callees = list(names.callees(call, self._project))
        if route and dotted(function) == "len":
            self.is_counted |= len(route) == 1
        elif isinstance(function, ast.Attribute) and function.attr in ADDERS and given == [argument] and not callees:
            self.is_in_set |= function.attr == "add"
            self._add(call.at(function.value), (None, *route))
        elif call.scope.qualified(function) == "heapq.heappush" and route and route[0] != 0:
            if argument is not given[0]:
                self._add(call.at(given[0]), (None, *route))
            self.is_counted = True
        elif field := _field(call, argument, self._project):
            self._attribute(call, field, route)
        elif not callees:
            raise _may_read(call.at(argument))
        else:
            for callee in callees:
                bound = names.bound_arguments(call.node, callee.scope)
                name = next((name for name, value in bound.items() if value is argument), None)
                if name is None or decorators(callee.scope):
                    raise _may_read(call.at(argument))
                self._variable(callee, name, route)

    def _return(self, site: Site, route: Route) -> None:
        calls = [names.call_of(use) for use in names.function_uses(site, self._project)]
        is_handed_over = _has_library_base(site.scope) or not decorators(site.scope) <= _PLAIN_DECORATORS
        if not calls or not all(calls) or site.scope.name in ("forward", "__call__") or is_handed_over:
            raise Reader(f"it is returned by `{site.scope.name}`, whose callers may read it")
        for call in filter(None, calls):
            self._push(call, route)

    def _bind(self, target: Site, route: Route) -> None:
        match target.node:
            case ast.Name(name):
                self._variable(target, name, route)
            case ast.Attribute(_, name):
                self._require_own_attribute(target)
                self._attribute(target, name, route)
            case ast.Subscript(box, index) if not isinstance(index, ast.Slice):
                self._add(target.at(box), (_key(index), *route))
            case ast.Tuple(parts) if route and not any(isinstance(part, ast.Starred) for part in parts):
                self.is_counted |= len(route) == 1
                for place, part in enumerate(parts):
                    if _may_match(place, route[0]):
                        self._bind(target.at(part), route[1:])
            case _:
                raise _may_read(target)

    def _add(self, box: Site, route: Route) -> None:
        """The container must be the project's own: one that came from elsewhere has readers there."""
        if not is_own_container(box, self._project):
            raise Reader(f"`{ast.unparse(box.node)}` comes from other code, which may read it")
        self.containers.add(last_name(box.node))
        if isinstance(box.node, ast.Subscript):
            self._add(box.at(box.node.value), (_key(box.node.slice), *route))
        else:
            self._bind(box, route)

    def _variable(self, site: Site, name: str, route: Route) -> None:
        if reason := read_by_name(site.at(ast.Name(name)), self._project):
            raise Reader(reason)
        private = (node for node in site.scope.parents if isinstance(node, ast.Name) and node.id == name)
        for use in dict.fromkeys([*names.variable_uses(name, site, self._project), *map(site.at, private)]):
            self._use(use, route)

    def _attribute(self, site: Site, name: str, route: Route) -> None:
        self.containers.add(name)
        if reason := read_by_name(site.at(ast.Attribute(ast.Name("self"), name)), self._project):
            raise Reader(reason)
        for use in names.attribute_uses(name, site.file, self._project):
            self._use(use, route)

    def _use(self, use: Site, route: Route) -> None:
        self.is_counted |= not route and isinstance(getattr(use.node, "ctx", None), ast.Del)  # `del` needs it bound
        if names.is_load(use):
            self._push(use, route)

    def _require_own_attribute(self, target: Site) -> None:
        assert isinstance(target.node, ast.Attribute)
        owner, name = target.node.value, target.node.attr
        if dotted(owner) == "self":
            is_own = not _has_library_base(target.scope)
        else:  # of an object whose class is unknown here: the project has to declare the attribute, or the object
            declared = (use for use in names.attribute_uses(name, target.file, self._project) if not names.is_load(use))
            is_own = any(dotted(use.node) == f"self.{name}" and not _has_library_base(use.scope) for use in declared)
            classes = (scope for _, scope in self._project.mentioning(name, target.file) if scope.parent)
            is_own |= any(not scope.is_function and name in scope.bindings for scope in classes)
            makers = [getattr(value, "func", None) for value in _made(target.at(owner), self._project)]
            is_own |= bool(makers) and all(_makes_plain_object(target.scope.qualified(one)) for one in makers)
        if not is_own:
            raise Reader(f"a library may read `{ast.unparse(target.node)}`")


def is_own_container(box: Site, project: Project) -> bool:
    made = list(_made(box, project))
    return bool(made) and all(is_new_container(one) or last_name(getattr(one, "func", None)) in _QUEUES for one in made)


def read_by_name(named: Site, project: Project) -> str:
    """Why a variable or an attribute may be read by code that does not mention it."""
    name = last_name(named.node)
    if isinstance(named.node, ast.Name):
        owner = names.owner_of(name, named.scope)
        is_read = bool(_BY_NAME & owner.uses.keys()) or (not owner.parent and any(names.global_readers(named.file)))
        return f"`{name}` may be read by name" * is_read
    if _REFLECTION.search(named.file.text) or name in _READ_BY_TORCH or name.endswith("__"):
        return f"`.{name}` may be read by name"
    for file, scope in project.mentioning(name, named.file):
        for text in (Site(file, scope, node) for node in scope.parents if isinstance(node, ast.Constant)):
            is_slot = "__slots__" in (dotted(target) for target, _ in assignments(text.statement))
            if getattr(text.node, "value", None) == name and not is_slot and not _is_key(text):
                return str(_may_read(text))
    scopes = ((file, scope) for file in names.audience(named.file, project) for scope in file.module.scopes)
    sites = (Site(file, scope, node) for file, scope in scopes for node in scope.parents)
    return next((str(_may_read(site)) for site in sites if _opens_object(site)), "")


def _opens_object(site: Site) -> bool:
    """Whether it may read any attribute of one of the project's objects. Parsed options and modules are none."""
    match site.node:
        case ast.Attribute(whole, "__dict__"):
            pass
        case ast.Call(ast.Name("getattr"), [whole, name, *_]) if not isinstance(name, ast.Constant):
            pass
        case ast.Call(_, [whole, *_]) if names.called_name(site) in ("vars", "asdict", "astuple"):
            pass
        case ast.Call(function, [whole, *_]) if re.match(
            r"\w*(pickle|dill|joblib)\.dump", site.scope.qualified(function)
        ):
            pass
        case ast.Call(function, [whole, *_]) if site.scope.qualified(function) == "torch.save":
            if not _saves_object(whole, site.scope):
                return False
        case _:
            return False
    root = dotted(whole).partition(".")[0]
    made = names.owner_of(root, site.scope).values(root)
    is_options = any(last_name(getattr(one, "func", None)) == "parse_args" for one in made)
    is_module = any(isinstance(one, ast.Import) for one in names.owner_of(root, site.scope).bindings.get(root, ()))
    return not is_options and not is_module


def _saves_object(saved: ast.expr | None, scope: Scope) -> bool:
    """Whether a checkpoint may have a whole model in it, and not only its `state_dict()` and numbers."""

    def values_of(node: ast.expr | None) -> list[ast.expr | None]:
        return [*names.owner_of(node.id, scope).values(node.id)] or [None] if isinstance(node, ast.Name) else [node]

    for whole in values_of(saved):
        if isinstance(whole, ast.Dict):
            if any(dotted(part) == "self" or any(map(_is_instance, values_of(part))) for part in whole.values):
                return True
        elif not is_none(whole) and last_name(getattr(whole, "func", None)) != "state_dict":
            return True
    return False


def _is_instance(value: ast.expr | None) -> bool:
    """As in `Net()` and `Net().cuda()`."""
    while isinstance(value, ast.Call) and not last_name(value.func)[:1].isupper():
        value = getattr(value.func, "value", None)
    return isinstance(value, ast.Call)


def _makes_plain_object(maker: str) -> bool:
    return maker in ("threading.local", "types.SimpleNamespace") or bool(re.fullmatch(r"torch\.[a-z_]+", maker))


def _made(box: Site, project: Project) -> Iterator[ast.expr | None]:
    """Every value that is assigned to the variable or attribute. None is one that the source does not show."""
    match box.node:
        case ast.Name(name):
            uses = list(names.variable_uses(name, box, project))
            yield from (None for node in names.owner_of(name, box.scope).bindings.get(name, ()) if not dotted(node))
        case ast.Attribute(_, name):
            uses = list(names.attribute_uses(name, box.file, project))
            classes = (scope for _, scope in project.mentioning(name, box.file) if isinstance(scope.node, ast.ClassDef))
            yield from (value for scope in classes for value in scope.values(name))
        case ast.Subscript(inner):
            for table in _made(box.at(inner), project):
                is_defaulted = isinstance(table, ast.Call) and last_name(table.func) == "defaultdict"
                yield from (
                    table.values if isinstance(table, ast.Dict) and table.values else [table if is_defaulted else None]
                )
            return
        case _:
            yield None
            return
    for use in uses:
        if isinstance(getattr(use.node, "ctx", None), ast.Store):
            value = next((value for target, value in assignments(use.statement) if target is use.node), None)
            is_shared = len(getattr(use.statement, "targets", ())) > 1  # as in `a = b = []`
            yield from () if is_none(value) else [None if is_shared else value]


def _field(call: Site, argument: ast.AST, project: Project) -> str:
    """The field of one of the project's dataclasses that this argument fills."""
    assert isinstance(call.node, ast.Call)
    name = last_name(call.node.func)
    for _, kind in project.mentioning(name, call.file) if name else ():
        if isinstance(kind.node, ast.ClassDef) and kind.name == name and not kind.node.bases:
            fields = [dotted(node.target) for node in kind.node.body if isinstance(node, ast.AnnAssign)]
            given = [*zip(fields, call.node.args, strict=False), *((one.arg, one.value) for one in call.node.keywords)]
            if "dataclass" in decorators(kind) and "__init__" not in kind.bindings:
                return next((field or "" for field, value in given if value is argument), "")
    return ""


def _has_library_base(method: Scope) -> bool:
    kind = method.parent.node if method.parent else None
    own = {scope.name for scope in method.module.classes if not getattr(scope.node, "bases", ())}
    return any(last_name(base) not in (*_PLAIN_BASES, *own) for base in getattr(kind, "bases", ()))


def _is_key(text: Site) -> bool:
    return text.node in (*getattr(text.parent, "keys", ()), getattr(text.parent, "slice", None))


def _key(index: ast.expr) -> Key:
    return index.value if isinstance(index, ast.Constant) and isinstance(index.value, str | int) else None


def _may_match(one: Key, other: Key) -> bool:
    return one is None or other is None or one == other


def _may_read(site: Site) -> Reader:
    return Reader(f"{site.quote()} may read it")
