"""A copy of a small view, which would keep all of its base."""

import ast
from collections.abc import Iterator

from letgo._fix.leads import Lead
from letgo._fix.project import Project, Site
from letgo._fix.proposals import Proposal, brief, first_of
from letgo._fix.recipes.stores import Store, culprit_sites, held_values, stores_of
from letgo._fix.safety import names
from letgo._lint.syntax import dotted, last_name, names_in, walk

_VIEWS = frozenset({
    "data", "T", "t", "detach", "numpy", "cpu", "to", "view", "reshape", "ravel", "flatten", "squeeze", "unsqueeze",
    "transpose", "permute", "narrow", "select", "contiguous",
})  # fmt: skip
_WRITES = frozenset({"fill", "copyto", "putmask", "fill_diagonal", "shuffle"})


def copy_view(lead: Lead, project: Project) -> Iterator[Proposal]:
    kinds = [link.holder for link in lead.beyond_cut if link.holder in ("Tensor", "ndarray")]
    method = "copy" if kinds[:1] == ["ndarray"] else "clone"
    for site in culprit_sites(lead, project):
        for store in stores_of(site):
            for value in held_values(store, lead, project):
                assert isinstance(value.node, ast.expr)
                if last_name(getattr(value.node, "func", None)) not in ("clone", "copy"):
                    splices = value.file.layout.suffix(value.node, f".{method}()")
                    objection = first_of(_writers(value, store, project))
                    yield Proposal(method, f"keep a copy of {brief(value)}", value, splices, objection)


def _writers(value: Site, store: Store, project: Project) -> Iterator[str]:
    """A view follows later writes to its base, and passes its own on. A copy does neither."""
    base = _base(value)
    made = (_base(value.at(one)) for one in value.scope.values(dotted(base.node)) if one)
    # Each has the number of containers between it and the shared memory.
    queue = [(use, 0) for one in (base, *made) for use in _mentions(one, value, project)]
    is_box = isinstance(store.target.node, ast.Subscript) or names.is_load(store.target)
    queue += [(use, int(is_box)) for use in _mentions(_base(store.target), store.target, project)]
    for use, depth in queue:
        if use.node in walk(value.statement):
            continue
        while _shares(use.parent, use.node):
            if isinstance(use.parent, ast.Subscript) and depth and not names.is_load(use.at(use.parent)):
                break  # it replaces an entry
            depth = max(0, depth - isinstance(use.parent, ast.Subscript))
            use = use.at(use.parent)
        if not depth and _is_written(use):
            yield f"{use.quote()} may write to the memory that the view shares"
        queue += [other for other in _aliases(use, depth, project) if other not in queue]


def _shares(outer: ast.AST, inner: ast.AST) -> bool:
    """Whether the outer expression may have the memory of the inner one."""
    match outer:
        case ast.Subscript(part):
            return part is inner
        case ast.Attribute(_, name):
            return name in _VIEWS
        case ast.Call(ast.Attribute(_, name) as method):
            return method is inner and name in _VIEWS
        case ast.IfExp(test):
            return test is not inner
    return False


def _base(view: Site) -> Site:
    while (inner := next(ast.iter_child_nodes(view.node), None)) and _shares(view.node, inner):
        view = view.at(inner)
    return view


def _mentions(named: Site, after: Site, project: Project) -> Iterator[Site]:
    if isinstance(named.node, ast.Name):
        yield from names.later_uses(named.node.id, after, project)
    elif isinstance(named.node, ast.Attribute):
        yield from filter(names.is_load, names.attribute_uses(named.node.attr, named.file, project))


def _aliases(use: Site, depth: int, project: Project) -> Iterator[tuple[Site, int]]:
    outer = use.at(use.scope.parents[use.parent] if isinstance(use.parent, ast.keyword) else use.parent)
    match outer.node:
        case ast.Assign(targets, given) if given is use.node:
            yield from ((other, depth) for one in targets for other in _mentions(use.at(one), use, project))
        case ast.For(target, given) if given is use.node:
            for name in names_in(target):
                yield from ((other, 0) for other in filter(names.is_load, names.variable_uses(name, use, project)))
        case ast.Call(function) if function is not use.node:
            yield from ((other, depth) for other in names.parameter_uses(outer, use.node, project))


def _is_written(use: Site) -> bool:
    match use.parent:
        case ast.Attribute(_, method):
            return method.endswith("_") or method in _WRITES
        case ast.keyword("out"):
            return True
        case ast.Call(function, [first, *_], keywords) if first is use.node:
            name = last_name(function)
            return name.endswith("_") or name in _WRITES or any(one.arg == "inplace" for one in keywords)
    return isinstance(getattr(use.node, "ctx", None), ast.Store)
