"""`.detach()` on what is stored or summed."""

import ast
from collections.abc import Iterator

from letgo._fix.leads import Lead
from letgo._fix.project import Project, Site
from letgo._fix.proposals import Proposal, brief, joined
from letgo._fix.recipes.stores import Store, culprit_sites, held_values, stores_of
from letgo._fix.safety import names
from letgo._fix.safety.gradients import Trace, may_have_graph
from letgo._lint.gradients import graph_sources
from letgo._lint.syntax import dotted, last_name

_MAX_CALLERS = 4


def detach_stored(lead: Lead, project: Project) -> Iterator[Proposal]:
    choices = [list(_choices(site, lead, project)) for site in culprit_sites(lead, project)]
    best = [each[0] for each in choices if each and not each[0].objection]
    together = [one for one in best if one.site.scope is best[0].site.scope]
    if len(together) > 1:  # any one of them may keep the graph
        yield joined(together)
    yield from (proposal for each in choices for proposal in each)


def detach_packed(lead: Lead, project: Project) -> Iterator[Proposal]:
    """Autograd attaches the graph again to what an unpack hook returns, so no gradient changes."""
    for site in culprit_sites(lead, project):
        for call in site.scope.calls:
            if last_name(call.func) == "saved_tensors_hooks" and call.args:
                for result in _packed(site.at(call.args[0])):
                    yield _detach(result, "")


def _packed(hook: Site) -> Iterator[Site]:
    if isinstance(hook.node, ast.Lambda):
        yield hook.at(hook.node.body)
    for scope in hook.file.module.functions:
        results = (node.value for node in scope.statements if isinstance(node, ast.Return) and node.value)
        yield from (Site(hook.file, scope, one) for one in results if scope.name == last_name(hook.node))


def _choices(site: Site, lead: Lead, project: Project) -> Iterator[Proposal]:
    for store in stores_of(site):
        for value in held_values(store, lead, project):
            term = _new_term(value, store)
            if arguments := list(_arguments_for(term, project))[:_MAX_CALLERS]:
                # Other callers may pass plain numbers.
                yield from (_detach(one, Trace(one, project).from_values([one]).objection()) for one in arguments)
            elif may_have_graph(term):
                trace = Trace(site, project)
                trace = (
                    trace.from_store(store.target) if term.statement is site.statement else trace.from_values([term])
                )
                yield _detach(term, "" if _is_buffer(store.target) else trace.objection())


def _detach(value: Site, objection: str) -> Proposal:
    assert isinstance(value.node, ast.expr)
    splices = value.file.layout.suffix(value.node, ".detach()")
    return Proposal("detach", f"detach {brief(value)}", value, splices, objection or _may_be_number(value))


def _new_term(value: Site, store: Store) -> Site:
    """The `loss` of `total = total + loss`."""
    if not isinstance(value.node, ast.BinOp) or not isinstance(value.node.op, ast.Add):
        return value
    total = ast.unparse(store.target.node)
    sides = [side for side in (value.node.left, value.node.right) if total not in map(ast.unparse, graph_sources(side))]
    return value.at(sides[0]) if len(sides) == 1 else value


def _arguments_for(term: Site, project: Project) -> Iterator[Site]:
    """Where the term is a parameter, as in a meter's `update(value)`, what the callers give for it."""
    assert isinstance(term.node, ast.expr)
    for name in [dotted(source) for source in graph_sources(term.node)][:1]:
        if [type(node) for node in term.scope.bindings.get(name, ())] == [ast.arg]:
            for call in filter(None, map(names.call_of, names.function_uses(term, project))):
                given = names.bound_arguments(call.node, term.scope).get(name)  # type: ignore[arg-type]
                if given and may_have_graph(call.at(given)):
                    yield call.at(given)


def _is_buffer(target: Site) -> bool:
    """A module's buffer is by definition state that is not trained."""
    calls = (call for scope in target.file.module.mentioning("register_buffer") for call in scope.calls)
    registered = (call.args[0] for call in calls if last_name(call.func) == "register_buffer" and call.args)
    return isinstance(target.node, ast.Attribute) and any(
        isinstance(name, ast.Constant) and name.value == target.node.attr for name in registered
    )


def _may_be_number(value: Site) -> str:
    name = dotted(value.node)
    is_tensor = any(dotted(call.func) in (f"{name}.backward", f"{name}.item") for call in value.scope.calls)
    given = [value.node] if isinstance(value.node, ast.IfExp | ast.BoolOp) else value.scope.values(name)
    choices = (part for one in given for part in (one, getattr(one, "body", None), getattr(one, "orelse", None)))
    if not is_tensor and any(isinstance(one, ast.Constant) for one in choices):
        return f"{brief(value)} is not a tensor on every path"
    return ""
