"""Lets go of a variable, or of a part of one, after its last use."""

import ast
import re
from collections.abc import Iterator, Sequence

from letgo._edits.splices import Awkward
from letgo._fix.leads import Lead
from letgo._fix.project import Project, Site
from letgo._fix.proposals import Proposal, first_of, joined
from letgo._fix.recipes.stores import culprit_sites, stores_of
from letgo._fix.safety import names
from letgo._lint.fixes import runs_later
from letgo._lint.syntax import Comprehension, carried, dotted, walk
from letgo._tracing.liveness import Step


def release(site: Site, variables: Sequence[str], project: Project, before: bool = False) -> Proposal:
    deleted = {name for step in site.flow.steps if isinstance(step.statement, ast.Delete) for name in step.binds}
    is_safe = not before and all(_is_bound_by(site, name) and name not in deleted for name in variables)
    code = f"del {', '.join(variables)}" if is_safe else f"{' = '.join(variables)} = None"
    splice = (site.file.layout.before if before else site.file.layout.after)(site.statement, code)
    objection = first_of(_later_reader(name, site, project, before) for name in variables)
    return Proposal("delete", f"`{code}` after its last use", site, [splice], objection)


def release_waiting(lead: Lead, project: Project) -> Iterator[Proposal]:
    """A local of a thread or a generator that waits."""
    for cut in lead.cuts:
        for site in culprit_sites(lead, project) if cut.via == "local" else ():
            mentions = (site.at(step.statement) for step in site.flow.steps if step.mentions(cut.name))
            simple = [one for one in dict.fromkeys(mentions) if isinstance(one.node, ast.Expr | ast.Assign)]
            last = [one for one in simple if not _later_reader(cut.name, one, project, False)]
            if last:
                yield joined([release(one, [cut.name], project) for one in last])


def release_part(site: Site, expression: str, project: Project) -> Proposal:
    """`checkpoint["model"]` or `self.logits`, where the source reads it only before this point."""
    if expression.isidentifier():
        return release(site, [expression], project)
    if not re.fullmatch(r"\w+(\.\w+|\[(\"\w+\"|'\w+')\])", expression):
        raise Awkward(f"no statement can let go of `{expression}` alone")
    [statement] = ast.parse(expression).body
    part = statement.value  # type: ignore[attr-defined]
    is_field = dotted(part.value) == "self"
    objection = _field_reader(site, part.attr, project) if is_field else _part_reader(site, part, project)
    code = f"{expression} = None"
    splices = [site.file.layout.after(site.statement, code)]
    return Proposal("drop", f"`{code}` after its last use", site, splices, objection)


def _is_bound_by(site: Site, name: str) -> bool:
    """Whether the statement cannot end without the variable, so that `del` cannot fail."""
    choices = ast.IfExp | ast.BoolOp | ast.Lambda | ast.Assert | Comprehension
    for use in site.scope.uses.get(name, ()):
        outer = [node for node in site.scope.ancestors(use) if not isinstance(node, ast.stmt) or node is site.statement]
        is_plain = not any(isinstance(node, choices) for node in outer)
        if is_plain and site.scope.statement_of(use) is site.statement and not hasattr(site.statement, "body"):
            return True
    return False


def _steps_after(site: Site, name: str, before: bool) -> list[Step]:
    own = [step for step in site.flow.steps if step.statement is site.statement]
    starts = [step for step in own if not any(step in other.following for other in own)] or own
    return names.steps_from(starts if before else own[0].after, lambda step: name in step.binds)


def _later_reader(name: str, site: Site, project: Project, before: bool) -> str:
    if names.owner_of(name, site.scope) is not site.scope:
        return f"`{name}` belongs to an outer scope, which may read it"
    elsewhere = [use for use in names.variable_uses(name, site, project) if use.scope is not site.scope]
    elsewhere += () if site.scope.parent else names.global_readers(site.file)
    through = {name, "locals", "globals", "eval", "exec"}
    for use in (uses := list(filter(names.is_load, elsewhere))):
        if use.file is site.file and use.scope.parent is site.scope and use.scope.is_function:
            mentions = list(names.function_uses(use, project))
            if all(map(names.call_of, mentions)) and not _runs_later(use):  # it runs only where it is called
                uses += [one for one in mentions if one.scope is not site.scope and one not in uses]
                through.add(use.scope.name)
                continue
        return f"{use.quote()} may read `{name}` later"
    own = (use for one in through for use in site.scope.uses.get(one, ()))
    if deferred := next((use for use in own if runs_later(use, site.scope)), None):
        return f"{site.at(deferred).quote()} may read `{name}` later"
    reader = next((step for step in _steps_after(site, name, before) if _reads_now(step) & through), None)
    return f"{site.at(reader.statement).quote()} may read `{name}` later" if reader else ""


def _reads_now(step: Step) -> frozenset[str]:
    """A `def` reads its defaults and decorators, and its body waits for a call."""
    if not isinstance(step.statement, ast.FunctionDef):
        return step.reads
    return frozenset(node.id for node in walk(step.statement) if isinstance(node, ast.Name))


def _runs_later(use: Site) -> bool:
    is_lazy = any(isinstance(node, ast.Yield | ast.YieldFrom | ast.Lambda) for node in use.scope.parents)
    return is_lazy or not isinstance(use.scope.node, ast.FunctionDef) or bool(use.scope.node.decorator_list)


def _part_reader(site: Site, part: ast.Attribute | ast.Subscript, project: Project) -> str:
    root, text = dotted(part.value), ast.unparse(part)
    if not all(isinstance(value, ast.Call | ast.Dict) for value in site.scope.values(root) or [None]):
        return f"`{root}` comes from other code, which may read it"
    for use in filter(names.is_load, names.variable_uses(root, site, project)):
        if any(use.node in _whole_values(store.value) for store in stores_of(use.at(use.statement))):
            return f"{use.quote()} keeps `{root}`, through which `{text}` may be read later"
    for use in names.later_uses(root, site, project):
        is_other = isinstance(use.parent, ast.Attribute) and not names.call_of(use.at(use.parent))
        is_other |= isinstance(getattr(getattr(use.parent, "slice", None), "value", None), str)
        if not is_other or type(use.parent) is not type(part) or ast.unparse(use.parent) == text:
            return f"{use.quote()} may read `{text}` later"
    return ""


def _whole_values(value: Site) -> list[ast.expr]:
    assert isinstance(value.node, ast.expr)
    return list(carried(value.node))


def _field_reader(site: Site, name: str, project: Project) -> str:
    """Only this function may read it, and only after it has set it."""

    def sets(step: Step) -> bool:
        return isinstance(step.statement, ast.Assign) and f"self.{name}" in map(dotted, step.statement.targets)

    entry = [step for step in site.flow.steps if step.statement is site.scope.node.body[0]]
    unset = {step.statement for step in (*names.later_steps(site, sets), *names.steps_from(entry, sets))}
    reads = list(filter(names.is_load, names.attribute_uses(name, site.file, project)))
    if not reads or not any(map(sets, site.flow.steps)):
        return f"other code may read `self.{name}`"
    reader = next((use for use in reads if use.scope is not site.scope or use.statement in unset), None)
    return f"{reader.quote()} may read `self.{name}` later" if reader else ""
