"""What a culprit's statement stores, and where the parts of that value were put together."""

import ast
from collections.abc import Iterator
from typing import NamedTuple

from letgo._edits.sources import Unreadable
from letgo._fix.leads import Lead
from letgo._fix.project import Project, Site, install_folder
from letgo._fix.safety import names
from letgo._lint.syntax import ADDERS, assignments, dotted, walk
from letgo._model.places import library_of
from letgo._tracing.syntax import header

_MAX_DEPTH = 4


class Store(NamedTuple):
    target: Site  # the variable, attribute or container
    value: Site


class Part(NamedTuple):
    key: str  # in the dict, tuple or constructor call that has it
    value: Site


def culprit_sites(lead: Lead, project: Project) -> list[Site]:
    """The user's own first. Python's own library is never edited."""
    found = []
    for culprit in sorted(lead.culprits, key=lambda one: bool(install_folder(one.file))):
        try:
            site = None if library_of(culprit.file) == "python" else project.file(culprit.file).site_at(culprit.line)
        except Unreadable:
            continue
        found += [site] if site and site not in found else []
    return found


def stores_of(site: Site) -> Iterator[Store]:
    statement = site.statement
    for target, value in assignments(statement):
        yield Store(site.at(target), site.at(value))
    if isinstance(statement, ast.AugAssign):
        yield Store(site.at(statement.target), site.at(statement.value))
    for node in walk(*header(statement)):
        match node:
            case ast.Call(function, [box, value]) if site.scope.qualified(function) == "heapq.heappush":
                yield Store(site.at(box), site.at(value))
            case ast.Call(ast.Attribute(box, method), [*given]) if given and _takes_in(method):
                value = given[-1] if method in ("insert", "setdefault") else given[0]
                if not isinstance(value, ast.Constant) and method != "mul_":
                    yield Store(site.at(_receiver(box)), site.at(value))


def parts_of(value: Site, project: Project, depth: int = 0) -> Iterator[Part]:
    """The entries of a dict, tuple or record, through the variables and calls that it came by."""
    if depth > _MAX_DEPTH:
        return
    parts: list[tuple[str, ast.expr]] = []
    sources: list[Site] = []
    match value.node:
        case ast.Dict(keys, values):
            parts = [
                (str(key.value), one) for key, one in zip(keys, values, strict=True) if isinstance(key, ast.Constant)
            ]
        case ast.Tuple(entries) | ast.List(entries):
            parts = [(str(place), one) for place, one in enumerate(entries)]
        case ast.ListComp(entry):
            sources = [value.at(entry)]
        case ast.Name(name):
            sources = [value.at(one) for one in value.scope.values(name) if one]
        case ast.Call(function, given, keywords):
            callees = [one for one in names.callees(value, project) if one.scope.name != "__init__"]
            returns = (one.at(node) for one in callees for node in one.scope.statements if isinstance(node, ast.Return))
            sources = [one.at(result) for one in returns if (result := getattr(one.node, "value", None))]
            if dotted(function) == "dict" or dotted(function).rpartition(".")[2][:1].isupper():
                parts = [*(("", one) for one in given), *((one.arg, one.value) for one in keywords if one.arg)]
    yield from (Part(key, value.at(node)) for key, node in parts)
    for source in (*sources, *(value.at(node) for _, node in parts)):
        yield from parts_of(source, project, depth + 1)


def held_values(store: Store, lead: Lead, project: Project) -> list[Site]:
    """The expressions that may be the tensor at the end of the finding's path, the likeliest first."""
    keys = {link.name for link in lead.beyond_cut if link.via in ("value", "item", "attribute")}
    named = [part.value for part in parts_of(store.value, project) if part.key and part.key in keys]
    values = [one for one in named if not _is_literal(one.node)]
    return values[:3] or [store.value] * (not _is_literal(store.value.node))


def _is_literal(node: ast.AST) -> bool:
    return isinstance(node, ast.Dict | ast.Tuple | ast.List | ast.ListComp | ast.DictComp | ast.Constant | ast.Starred)


def _takes_in(method: str) -> bool:
    return method in ADDERS or method in ("put_nowait", "set") or (method.endswith("_") and not method.startswith("_"))


def _receiver(box: ast.expr) -> ast.expr:
    """The `mean` of `mean.mul_(0.9)`."""
    while isinstance(box, ast.Call) and isinstance(box.func, ast.Attribute) and box.func.attr.endswith("_"):
        box = box.func.value
    return box
