"""Clean-up that a function owes: a release that some paths skip, and a cycle through an object that dies with it."""

import ast
import re
from collections.abc import Iterator

from letgo._fix.leads import Lead
from letgo._fix.project import Project, Site
from letgo._fix.proposals import Proposal, brief
from letgo._fix.recipes.stores import Store, culprit_sites, stores_of
from letgo._fix.safety import names
from letgo._lint.fixes import runs_later
from letgo._lint.syntax import dotted, last_name, names_in, walk

_FREES = re.compile(r"free|destroy", re.IGNORECASE)


def release_always(lead: Lead, project: Project) -> Iterator[Proposal]:
    """The block undoes what the culprit did, but an exception or a `return` gets past that."""
    for site in culprit_sites(lead, project):
        rest = site.block[site.block.index(site.statement) + 1 :]
        for store in stores_of(site):
            at = next((at for at, statement in enumerate(rest) if _undoes(statement, store)), 0)
            if at:
                layout, release = site.file.layout, site.at(rest[at])
                splices = [*layout.wrap(rest[:at], "try:"), *layout.wrap([rest[at]], "finally:")]
                objection = _needed_after_exit(store, [site.statement, *rest[: at + 1]], project)
                yield Proposal("finally", f"run {brief(release)} in a finally block", release, splices, objection)


def unlink_local(lead: Lead, project: Project) -> Iterator[Proposal]:
    """The object is made in this function and never leaves it, so no one can miss the reference."""
    cuts = {cut.name for cut in lead.cuts} | {link.name for link in lead.links if link.via == "attribute"}
    for site in culprit_sites(lead, project) if lead.kind == "cycle" else ():
        for name, code in _unlinkings(site, cuts, lead.pattern or ""):
            mentions = [node for node in site.block if name in names_in(node)]
            made = site.scope.values(name)
            is_fresh = len(made) == 1 and isinstance(made[0], ast.Call | ast.Dict)
            if (
                site.scope.is_function
                and is_fresh
                and site.scope.statement_of(site.scope.bindings[name][0]) in mentions
            ):
                objection = _escape(name, site, mentions, project)
                splices = [site.file.layout.after(mentions[-1], code)]
                yield Proposal("unlink", f"`{code}` when done with `{name}`", site, splices, objection)


def _undoes(statement: ast.stmt, store: Store) -> bool:
    target = ast.unparse(store.target.node)
    match statement:
        case ast.Delete([entry]) if isinstance(entry, ast.Subscript):
            return ast.unparse(entry) == target
        case ast.Expr(ast.Call(ast.Attribute(box, "pop"), keys)):
            return target == ast.unparse(box) + "".join(f"[{ast.unparse(key)}]" for key in keys[:1])
        case ast.Expr(ast.Call(function, [handle])):
            return dotted(handle) == target and bool(_FREES.search(last_name(function)))
    return False


def _needed_after_exit(store: Store, block: list[ast.stmt], project: Project) -> str:
    """An early way out may leave it there for other code to finish."""
    inside, box = set(walk(*block)), store.target.node
    box = box.value if isinstance(box, ast.Subscript) else box
    if isinstance(box, ast.Name):
        uses = list(names.variable_uses(box.id, store.target, project))
    else:
        uses = list(names.attribute_uses(last_name(box), store.target.file, project))
    for use in filter(names.is_load, uses):
        is_kept = isinstance(use.parent, ast.Return | ast.Assign | ast.Tuple | ast.List | ast.Dict)
        is_again = use.node in inside and use.statement not in (block[0], block[-1]) and _undoes(use.statement, store)
        is_alike = use.statement in (block[0], block[-1]) or last_name(use.parent) in ("append", "pop")
        if is_kept or is_again or not (use.node in inside or is_alike):
            return f"{use.quote()} may need it after an early exit"
    return ""


def _unlinkings(site: Site, cuts: set[str], pattern: str) -> Iterator[tuple[str, str]]:
    for node in walk(site.node):
        match node:
            case ast.Attribute(ast.Name(name), attribute, ast.Store()) if attribute in cuts:
                yield name, f"del {name}.{attribute}"
            case ast.Subscript(ast.Name(name), ast.Constant(key), ast.Store()) if key in cuts:
                yield name, f"del {site.file.layout.text_of(node)}"
            case ast.Call(ast.Name("exec"), [_, ast.Name(name)]):
                yield name, f"{name}.clear()"
            case ast.Name(name) if pattern == "gradient_graph":
                yield name, f"{name}.grad = None"


def _escape(name: str, site: Site, mentions: list[ast.stmt], project: Project) -> str:
    """Outside of the statement that closes the loop, it and its parts may only be worked on, and not handed on."""
    inside = set(walk(*mentions))
    for use in filter(names.is_load, names.variable_uses(name, site, project)):
        if use.node not in inside or runs_later(use.node, use.scope) or isinstance(mentions[-1], ast.Return):
            return f"{use.quote()} may need `{name}` later"
        is_work = isinstance(use.statement, ast.Expr) and not any(
            isinstance(outer, ast.Call) and outer.func not in (use.node, *use.scope.ancestors(use.node))
            and last_name(outer.func) not in ("len", "next", "print")
            for outer in use.scope.ancestors(use.node)
        )  # fmt: skip
        if use.statement is not site.statement and not is_work:
            return f"{use.quote()} may hand `{name}` on"
    return ""
