"""Undoes a registration when its work is done: a hook or a figure."""

import ast
import builtins
import re
from collections.abc import Iterator

from letgo._fix.leads import Lead
from letgo._fix.project import Project, Site, install_folder
from letgo._fix.proposals import Proposal, spelled, unused_name
from letgo._fix.recipes.stores import culprit_sites
from letgo._fix.safety import names
from letgo._lint.syntax import ADDERS, Loop, arguments, dotted, last_name, names_in, walk

_REGISTERS = re.compile(r"register_\w*hook")
_SETS_UP = re.compile(
    r"debug|info|warn(ing)?|error|log|write|format|join|to|cuda|cpu|half|float|requires_grad_|zero_grad"
    r"|(load_)?state_dict|(named_)?(parameters|modules|children)"
)
_JUMPS = (ast.Return, ast.Break, ast.Continue)
_MAKES_FIGURE = ("figure", "subplots", "subplot_mosaic")
_PYPLOT = "matplotlib.pyplot"


def remove_hook(lead: Lead, project: Project) -> Iterator[Proposal]:
    for site in culprit_sites(lead, project):
        call = getattr(site.node, "value", None)
        if not isinstance(call, ast.Call) or not _REGISTERS.fullmatch(last_name(call.func)):
            continue
        outer = site.at(site.scope.parents[site.node])
        is_each = isinstance(outer.node, ast.For) and names_in(outer.node.target) & names_in(call.func)
        if is_each and isinstance(site.node, ast.Expr):
            yield from _remove_each(site, outer, call)
        elif len(rest := site.block[site.block.index(site.statement) + 1 :]) and (handle := _handle(site)):
            yield from _remove_one(site, call, handle, rest)


def close_figure(lead: Lead, project: Project) -> Iterator[Proposal]:
    for culprit in culprit_sites(lead, project) if any(link.name == "figs" for link in lead.links) else ():
        calls = [call for call in culprit.scope.calls if culprit.scope.qualified(call.func).startswith(_PYPLOT)]
        calls = [call for call in calls if call.lineno <= (culprit.statement.end_lineno or 0)]
        if not calls or install_folder(culprit.file.path):
            continue
        made = max(calls, key=lambda call: (last_name(call.func) in _MAKES_FIGURE, call.lineno))
        site = culprit.at(culprit.scope.statement_of(made))
        target = next(iter(getattr(site.node, "targets", ())), None)
        figure = target.elts[0] if isinstance(target, ast.Tuple) else target
        figure = figure if last_name(made.func) in _MAKES_FIGURE else None
        own = names_in(target) if target else set()
        rest = site.block[site.block.index(site.statement) :]
        last = [node for node in rest if names_in(node) & own or _pyplot_calls(site.at(node))][-1]
        name, imports = spelled(f"{_PYPLOT}.close", site)
        code = f"{name}({dotted(figure)})"
        is_exit = isinstance(last, ast.Return)
        splice = (site.file.layout.before if is_exit else site.file.layout.after)(last, code)
        objection = _shown_later(site, rest, project)
        yield Proposal("close_figure", f"`{code}` when it has been used", site, [*imports, splice], objection)


def _pyplot_calls(site: Site) -> list[ast.Call]:
    calls = (node for node in walk(site.node) if isinstance(node, ast.Call))
    return [call for call in calls if site.scope.qualified(call.func).startswith(_PYPLOT)]


def _shown_later(site: Site, block: list[ast.stmt], project: Project) -> str:
    """pyplot's other functions work on the figures that are still open."""
    inside = set(walk(*block))
    for file, scope in (
        pair for word in ("show", "savefig", "get_fignums") for pair in project.mentioning(word, site.file)
    ):
        calls = [call for call in scope.calls if scope.qualified(call.func).startswith(_PYPLOT) and call not in inside]
        for call in calls if file is site.file or scope.parent is None else ():
            has_own = any(last_name(other.func) in _MAKES_FIGURE and other.lineno < call.lineno for other in calls)
            if last_name(call.func) in ("show", "get_fignums") or (last_name(call.func) == "savefig" and not has_own):
                return f"{Site(file, scope, call).quote()} may need the figure to be open"
    return ""


def _handle(site: Site) -> str:
    if isinstance(site.node, ast.Expr):
        return unused_name("handle", site)
    targets = getattr(site.node, "targets", [])
    return dotted(targets[0]) if len(targets) == 1 and isinstance(targets[0], ast.Name) else ""


def _remove_one(site: Site, call: ast.Call, handle: str, rest: list[ast.stmt]) -> Iterator[Proposal]:
    layout, start = site.file.layout, site.file.layout.span(call)[0]
    naming = [layout.prefix(start, f"{handle} = ")] * isinstance(site.node, ast.Expr)
    title, objection = "remove the hook when its work is done", _outlives(site, rest)
    if (last := _last_straight(rest)) is not None:
        yield Proposal("remove_hook", title, site, [*naming, layout.after(last, f"{handle}.remove()")], objection)
    if last is None or isinstance(rest[-1], ast.Return):  # the hook may be needed by the last expression
        splices = [*naming, *layout.wrap(rest, "try:", "finally:", f"\t{handle}.remove()")]
        yield Proposal("remove_hook", f"{title}, in a finally block", site, splices, objection)


def _remove_each(site: Site, loop: Site, call: ast.Call) -> Iterator[Proposal]:
    """One hook for each layer."""
    rest, layout = loop.block[loop.block.index(loop.statement) + 1 :], site.file.layout
    if not rest:
        return
    handles, handle = unused_name("handles", site), unused_name("handle", site)
    start, end = layout.span(call)
    code = f"for {handle} in {handles}:", f"\t{handle}.remove()"
    keeping = [
        layout.before(loop.statement, f"{handles} = []"),
        layout.prefix(start, f"{handles}.append("),
        layout.prefix(end, ")"),
    ]
    last = _last_straight(rest)
    ending = (
        [layout.after(last, *code)] if last else layout.wrap(rest, "try:", "finally:", *(f"\t{one}" for one in code))
    )
    yield Proposal(
        "remove_hook", "remove the hooks when their work is done", site, keeping + ending, _outlives(loop, rest)
    )


def _last_straight(rest: list[ast.stmt]) -> ast.stmt | None:
    """The statement after which a clean-up runs on every way out but an exception."""
    body = rest[:-1] if isinstance(rest[-1], ast.Return) else rest
    return body[-1] if body and not any(isinstance(node, _JUMPS) for node in walk(*body)) else None


def _may_run_hook(site: Site) -> bool:
    """Not a built-in, a message, or what only sets a model up."""
    if not isinstance(site.node, ast.Call):
        return False
    name, function = last_name(site.node.func), site.node.func
    if isinstance(function, ast.Name):
        return not hasattr(builtins, name) or name == "next" or bool(site.scope.owner(name))
    is_setting = name in ("train", "eval") and all(isinstance(one, ast.Constant) for one in arguments(site.node))
    return not (is_setting or name in ADDERS or _SETS_UP.fullmatch(name) or _REGISTERS.fullmatch(name))


def _outlives(site: Site, rest: list[ast.stmt]) -> str:
    """The block that registers a hook must also be the one that sets it off."""
    if site.scope.name in ("__init__", "__enter__") or not any(_may_run_hook(site.at(node)) for node in walk(*rest)):
        return "the hook is meant for code that runs later"
    handle = _handle(site)
    for use in (site.at(use) for use in site.scope.uses.get(handle, ()) if isinstance(use.ctx, ast.Load)):
        if not isinstance(use.parent, ast.Attribute):
            return f"{use.quote()} leaves it to other code to remove the hook"
    if not site.scope.is_function and not any(isinstance(node, Loop) for node in site.scope.ancestors(site.node)):
        return "the hook is meant for the whole program"
    is_conditional = isinstance(site.parent, ast.If) and any(names.later_steps(site.at(rest[-1]), lambda step: False))
    return "the hook may be meant for the code after this branch" * is_conditional
