"""A copy of a small view, which would keep all of its base."""

import ast
from collections.abc import Iterator

from letgo._fix.leads import Lead
from letgo._fix.project import Project, Site
from letgo._fix.proposals import Proposal, brief, first_of
from letgo._fix.recipes.stores import Store, culprit_sites, held_values, stores_of
from letgo._fix.safety import names
from letgo._lint.syntax import last_name, root_name, walk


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
    bases = [root_name(value.node)]
    bases += [root_name(one) for one in value.scope.values(bases[0]) if isinstance(one, ast.Subscript)]
    uses = [use for name in filter(None, bases) for use in names.later_uses(name, value, project)]
    if isinstance(store.target.node, ast.Name):
        boxes = names.later_uses(store.target.node.id, store.target, project)
        uses += filter(names.is_load, (use.at(use.parent) for use in boxes if isinstance(use.parent, ast.Subscript)))
    for use in uses:
        if use.node not in walk(value.statement) and _is_written(use):
            yield f"{use.quote()} may write to the memory that the view shares"


def _is_written(use: Site) -> bool:
    while isinstance(use.parent, ast.Subscript) and use.parent.value is use.node:
        use = use.at(use.parent)
    method = use.parent.attr if isinstance(use.parent, ast.Attribute) else ""
    is_out = isinstance(use.parent, ast.keyword) and use.parent.arg == "out"
    return is_out or method.endswith("_") or method == "fill" or isinstance(getattr(use.node, "ctx", None), ast.Store)
