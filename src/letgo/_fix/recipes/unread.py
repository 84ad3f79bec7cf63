"""Stops keeping a field, an attribute or an entry that nothing in the project reads."""

import ast
import re
from collections.abc import Iterator

from letgo._edits.splices import Awkward, Splice
from letgo._fix.leads import Lead
from letgo._fix.project import Project, Site, install_folder
from letgo._fix.proposals import Proposal, brief, joined
from letgo._fix.recipes.stores import Store, culprit_sites, parts_of, stores_of
from letgo._fix.safety.readers import ADDERS, Readers
from letgo._lint.syntax import last_name, walk

_PURE_CALLS = frozenset({
    "detach", "clone", "cpu", "copy", "numpy", "float", "half", "to", "contiguous", "tolist", "t", "item", "sum",
    "mean", "softmax", "log_softmax", "argmax", "view", "reshape", "cat", "stack", "ones", "zeros", "dict", "locals",
})  # fmt: skip
# Such code keeps an object so that it stays alive, and never reads it.
_KEEPS_ALIVE = re.compile(r"data_ptr|ctypes|dlpack|non_blocking|[sS]tream\(|CUDAGraph|weakref\.(?:ref|proxy)|\bid\(")
_ACTIVE = frozenset({"Task", "Future", "Thread", "coroutine", "generator", "Parameter", "_GeneratorContextManager"})
_MAX_PARTS = 4


def drop_unread(lead: Lead, project: Project) -> Iterator[Proposal]:
    """A part of what is stored, or else all of it."""
    keys = {link.name for link in (*lead.cuts, *lead.beyond_cut)}
    if any(link.holder in _ACTIVE for link in lead.beyond_cut) and lead.kind != "cycle":
        return
    for site in culprit_sites(lead, project):
        for store in stores_of(site) if not install_folder(site.file.path) else ():
            parts = [part for part in parts_of(store.value, project) if part.key in keys or not part.key]
            yield from (_drop_part(part.value, project) for part in parts[:_MAX_PARTS] if _has_memory(part.value))
            yield from _drop_store(store, project)


def drop_named(expression: str, sites: list[Site], project: Project) -> Iterator[Proposal]:
    """For a peak's `results[*]["logits"]`: every place near these lines that fills that field."""
    found = re.search(r"""(?:\.(\w+)|\[["']?([^\]"']+)["']?\]|^(\w+))$""", expression)
    key = found and next(filter(None, found.groups()))
    key = key if key != "*" else re.findall(r"\w+", expression)[-1]
    parts: dict[ast.AST, Site] = {}
    stores: dict[ast.AST, Store] = {}
    for file in dict.fromkeys(site.file for site in sites if not install_folder(site.file.path)):
        for site in (Site(file, scope, node) for scope in file.module.scopes for node in scope.statements):
            for store in stores_of(site):
                parts |= {part.value.node: part.value for part in parts_of(store.value, project) if part.key == key}
                is_variable = isinstance(store.target.node, ast.Name) and isinstance(site.node, ast.Assign)
                index = getattr(getattr(store.target.node, "slice", None), "value", None)
                if key in (last_name(store.target.node), index) and not is_variable and _has_memory(store.value):
                    stores[store.value.node] = store
    proposals = [_drop_part(one, project) for one in parts.values() if _has_memory(one)]
    proposals += [proposal for store in stores.values() for proposal in _drop_store(store, project)]
    safe = [proposal for proposal in proposals if not proposal.objection]
    yield from safe[:_MAX_PARTS] or proposals[:1]
    if len(safe) > 1:
        yield joined(safe)


def _has_memory(value: Site) -> bool:
    is_empty = isinstance(value.node, ast.List | ast.Dict) and not any(ast.iter_child_nodes(value.node))
    is_number = last_name(getattr(value.node, "func", None)) in ("item", "len", "float", "int", "next")
    return not (is_empty or is_number or isinstance(value.node, ast.Constant | ast.Starred))


def _is_pure(value: ast.AST) -> bool:
    """Whether leaving it out changes nothing else, such as the state of a generator of random numbers."""
    calls = (node for node in walk(value) if isinstance(node, ast.Call | ast.Await | ast.Yield | ast.NamedExpr))
    return all(last_name(getattr(call, "func", None)) in _PURE_CALLS for call in calls)


def _examine(value: Site, project: Project) -> tuple[Readers, str]:
    readers = Readers(project)
    objection = readers.objection(value)
    if not objection and _KEEPS_ALIVE.search(value.scope.text):
        objection = "it may be kept so that its memory stays valid"
    return readers, objection


def _drop_part(value: Site, project: Project) -> Proposal:
    readers, objection = _examine(value, project)
    assert isinstance(value.node, ast.expr)
    is_entry = isinstance(value.parent, ast.Dict) and not readers.is_counted and len(value.parent.keys) > 1
    splice = _without_entry(value) if is_entry else value.file.layout.replace(value.node, "None")
    objection = objection or "computing it may have other effects" * (not _is_pure(value.node))
    title = f"do not keep {brief(value)}{', which nothing reads' * (not objection)}"
    return Proposal("drop", title, value, [splice], objection, tuple(readers.containers))


def _without_entry(value: Site) -> Splice:
    table, layout = value.parent, value.file.layout
    assert isinstance(table, ast.Dict)
    at = table.values.index(value.node)  # type: ignore[arg-type]
    if not all(table.keys):
        return layout.replace(table.values[at], "None")
    starts, ends = [layout.span(key)[0] for key in table.keys if key], [layout.span(one)[1] for one in table.values]
    start, end = (starts[at], starts[at + 1]) if at + 1 < len(starts) else (ends[at - 1], ends[at])
    is_plain = "#" not in value.file.text[start:end] and not re.search(r":\s*\(", value.file.text[starts[0] : ends[-1]])
    return Splice(start, end, "") if is_plain else layout.replace(table.values[at], "None")


def _drop_store(store: Store, project: Project) -> Iterator[Proposal]:
    value, statement, layout = store.value, store.value.statement, store.value.file.layout
    assert isinstance(value.node, ast.expr)
    is_added = isinstance(statement, ast.Expr) and last_name(getattr(statement.value, "func", None)) in ADDERS
    is_assigned = isinstance(statement, ast.Assign) and statement.targets == [store.target.node]
    if not (is_added or is_assigned) or not _has_memory(value):
        return
    readers, objection = _examine(value, project)
    others = (node for node in walk(statement) if isinstance(node, ast.Call) and node not in walk(value.node))
    try:
        if readers.is_counted or any(last_name(call.func) not in (*ADDERS, "type") for call in others):
            objection = objection or "computing it may have other effects" * (not _is_pure(value.node))
            splice = layout.replace(value.node, "None")
        elif not _is_pure(value.node):
            is_work = isinstance(value.node, ast.Call) and not last_name(value.node.func)[:1].isupper()
            objection = objection or "computing it may have other effects" * (not is_work)
            splice = layout.replace(statement, layout.text_of(value.node))
        else:
            splice = layout.remove(statement) if len(value.block) > 1 else layout.replace(statement, "pass")
    except Awkward:
        splice = layout.replace(statement, "pass")
    title = f"do not keep {brief(value)} in {brief(store.target)}{', which nothing reads' * (not objection)}"
    yield Proposal("drop", title, value, [splice], objection, (*readers.containers, last_name(store.target.node)))
