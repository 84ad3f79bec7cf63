"""Breaks a cycle through a function's locals: its own frame, an exception, or an inner function that calls itself."""

import ast
from collections import defaultdict
from collections.abc import Iterator

from letgo._edits.splices import Awkward
from letgo._fix.leads import Lead
from letgo._fix.project import File, Project, Site
from letgo._fix.proposals import Proposal, joined
from letgo._fix.recipes.stores import culprit_sites
from letgo._lint.diagnostics import Release
from letgo._lint.fixes import release_of, release_splices, runs_later
from letgo._lint.rules.recursive_closure import ends_with_its_calls
from letgo._lint.scopes import Scope
from letgo._lint.syntax import Comprehension, Function, walk
from letgo._model.places import library_of

_JUMPS = (ast.Return, ast.Raise, ast.Break, ast.Continue, ast.Yield, ast.YieldFrom)


def release_locals(lead: Lead, project: Project) -> Iterator[Proposal]:
    held: dict[tuple[File, Scope], list[str]] = defaultdict(list)
    for cut in lead.cuts:
        if cut.via == "local" and cut.file and library_of(cut.file) != "python":
            file = project.file(cut.file)
            around = [
                scope for scope in file.module.functions if _spans(scope, cut.line) and cut.name in scope.bindings
            ]
            if around:
                held[file, around[-1]].append(cut.name)
    plans = [(file, scope, _plan(list(dict.fromkeys(found)), scope, [])) for (file, scope), found in held.items()]
    if len(plans) == 1 and (inlined := _inline(*plans[0])):
        yield inlined
    yield from _forms(plans)


def release_closures(lead: Lead, project: Project) -> Iterator[Proposal]:
    for site in culprit_sites(lead, project):
        outer = site.scope if isinstance(site.node, Function) else site.scope.parent
        in_loop = {link.name for link in lead.links if link.via == "closure"}
        loop = [scope for scope in outer.inner.values() if scope.name in in_loop] if outer else []
        if not outer or not outer.is_function or not loop:
            continue
        for function in loop:
            if not ends_with_its_calls(function, outer):
                raise Awkward(f"`{function.name}` may be called after `{outer.name}` has returned")
        yield from _forms([(site.file, outer, _plan([function.name for function in loop], outer, loop))])
        return


def _spans(scope: Scope, line: int) -> bool:
    assert isinstance(scope.node, Function)
    return min(node.lineno for node in (scope.node, *scope.node.decorator_list)) <= line <= (scope.node.end_lineno or 0)


def _plan(variables: list[str], scope: Scope, readers: list[Scope]) -> Release:
    plan = release_of(variables, scope, readers)
    if plan is None:
        raise Awkward(f"code that runs later may read `{', '.join(variables)}`")
    return plan


def _forms(plans: list[tuple[File, Scope, Release]]) -> Iterator[Proposal]:
    """One line where the block has one way out. If an exception is what leaves the cycle, it takes a `finally`."""
    for is_short in (True, False) if plans else ():
        parts = []
        for file, scope, plan in plans:
            site = Site(file, scope, plan.binding)
            if not plan.block or (is_short and not any(isinstance(node, _JUMPS) for node in walk(*plan.block))):
                splices = [file.layout.after((plan.block or [plan.binding])[-1], plan.statement)]
                parts.append(Proposal("delete", f"`{plan.statement}` after its last use", site, splices))
            else:
                title = f"`{plan.statement}` in a finally block"
                parts.append(Proposal("delete", title, site, release_splices(plan, file.layout)))
        yield joined(parts)


def _inline(file: File, scope: Scope, plan: Release) -> Proposal | None:
    """A frame that is named only to be used once, in the next statement."""
    match plan.binding, plan.block:
        case ast.Assign([ast.Name(name)], ast.Call(function) as value), [_] if len(scope.uses[name]) == 2:
            use = next(use for use in scope.uses[name] if isinstance(use.ctx, ast.Load))
            is_deferred = runs_later(use, scope) or any(isinstance(one, Comprehension) for one in scope.ancestors(use))
            is_frame = scope.refers_to(function, "inspect.currentframe", "sys._getframe")
            if is_frame and not is_deferred and isinstance(scope.parents[use], ast.Attribute):
                splices = [file.layout.remove(plan.binding), file.layout.replace(use, file.layout.text_of(value))]
                return Proposal("inline", f"use the frame without naming it `{name}`", Site(file, scope, use), splices)
    return None
