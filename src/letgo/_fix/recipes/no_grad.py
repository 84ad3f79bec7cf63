"""`no_grad` around a statement or a call, or on a function."""

import ast
from collections.abc import Iterator, Sequence

from letgo._edits.splices import Awkward
from letgo._fix.project import Project, Site
from letgo._fix.proposals import Proposal, brief, first_of, spelled, unused_name
from letgo._fix.recipes.stores import stores_of
from letgo._fix.safety import names
from letgo._fix.safety.gradients import Trace, is_backward, may_have_graph
from letgo._lint.syntax import Comprehension, Function, last_name, names_in, root_name, walk
from letgo._model.peak import Extent

_SUSPENDS = (ast.Yield, ast.YieldFrom, ast.Await, ast.AsyncFor, ast.AsyncWith)
_MAX_CALL_DEPTH = 4


def decorate(definition: Site, project: Project) -> Proposal:
    scope = definition.scope.inner[definition.statement]
    if not isinstance(scope.node, ast.FunctionDef):
        raise Awkward("`torch.no_grad()` does not work on a coroutine")
    name, imports = spelled("torch.no_grad", definition)
    splice = definition.file.layout.decorator(scope.node, f"@{name}()")
    objection = _objection([Site(definition.file, scope, node) for node in scope.node.body], project)
    return Proposal("no_grad", f"run `{scope.name}` under `no_grad`", definition, [*imports, splice], objection)


def around(block: Sequence[Site], project: Project) -> Proposal:
    """The statements follow one another."""
    site = block[0]
    name, imports = spelled("torch.no_grad", site)
    splices = site.file.layout.wrap([one.statement for one in block], f"with {name}():")
    title = f"run {brief(site)} under `no_grad`"
    return Proposal("no_grad", title, site, [*imports, *splices], _objection(block, project))


def around_call(site: Site, extent: Extent, project: Project) -> Proposal:
    """The rest of the statement needs its graph, so the call moves to a line of its own."""
    spans = (node for node in site.scope.calls if (node.end_lineno, node.end_col_offset) == extent[2:])
    node = max(spans, key=lambda node: -node.col_offset, default=None)
    choices = ast.IfExp | ast.BoolOp | ast.Lambda | ast.While | Comprehension
    inside = list(walk(site.statement))
    if node is None or any(isinstance(outer, choices) for outer in site.scope.ancestors(node) if outer in inside):
        raise Awkward("the call cannot be moved out of its statement")
    call, layout = site.at(node), site.file.layout
    (name, imports), result = spelled("torch.no_grad", site), unused_name(f"{last_name(node.func)}_output", site)
    lines = layout.before(site.statement, f"with {name}():", f"\t{result} = {layout.text_of(node)}")
    splices = [*imports, lines, layout.replace(node, result)]
    return Proposal("no_grad", f"run {brief(call)} under `no_grad`", site, splices, _objection([call], project))


def only_if_training(site: Site, project: Project) -> Proposal:
    """One line serves training and evaluation. It gets the condition under which its function calls backward."""
    passes = [site.at(call) for call in site.scope.calls if is_backward(site.at(call))]
    tests = [test for one in passes if (test := _condition(one, site))]
    texts = {site.file.layout.text_of(test) for test in tests}
    if not passes or len(tests) < len(passes) or len(texts) > 1:
        raise Awkward("no one condition in this function says whether a backward pass follows")
    changed = {name for step in site.flow.steps if step.statement.lineno >= site.line for name in step.binds}
    if names_in(tests[0]) & changed or any(isinstance(node, ast.Call) for node in walk(tests[0])):
        raise Awkward(f"`{min(texts)}` may change between this line and the backward pass")
    name, imports = spelled("torch.set_grad_enabled", site)
    is_bool = isinstance(tests[0], ast.Compare | ast.UnaryOp) or last_name(tests[0]) == "training"
    head = f"with {name}({min(texts) if is_bool else f'bool({min(texts)})'}):"
    known = {one.node for one in passes}
    trace = Trace(site, project).from_values(_results([site]))
    others = (
        f"gradients may flow through it to {one.quote()}" for one in trace.backward_passes() if one.node not in known
    )
    splices = [*imports, *site.file.layout.wrap([site.statement], head)]
    objection = _suspends([site]) or first_of(others)
    return Proposal("grad_if_training", f"build a graph only if `{min(texts)}`", site, splices, objection)


def _condition(backward: Site, start: Site) -> ast.expr | None:
    around = set(start.scope.ancestors(start.statement))
    outer = [
        node for node in backward.scope.ancestors(backward.node) if isinstance(node, ast.If) and node not in around
    ]
    return outer[-1].test if outer and backward.node in walk(*outer[-1].body) else None


def _objection(block: Sequence[Site], project: Project) -> str:
    is_decorated = block[0].scope.is_function and [one.node for one in block] == block[0].scope.node.body
    if not is_decorated and (reason := _suspends(block)):
        return reason
    inner = _backward_within(block, project, 0)
    if inner:
        return f"{inner.quote()} needs a graph"
    trace = Trace(block[0], project).from_values(_results(block))
    for target in _kept_by_calls(block, project):
        trace.from_store(target)
    return trace.objection()


def _kept_by_calls(block: Sequence[Site], project: Project) -> Iterator[Site]:
    """The attributes and outer variables in which the functions that it calls may leave a graph."""
    calls = (one.at(node) for one in block for node in walk(one.node) if isinstance(node, ast.Call))
    for function in dict.fromkeys(function for call in calls for function in names.reached(call, project)):
        statements = function.scope.statements if function.scope.name != "__init__" else ()
        for target, value in (store for node in statements for store in stores_of(function.at(node))):
            is_attribute = any(isinstance(node, ast.Attribute) for node in walk(target.node))
            is_outer = names.owner_of(root_name(target.node), function.scope) is not function.scope
            if (is_attribute or is_outer) and may_have_graph(value):
                yield target


def _suspends(block: Sequence[Site]) -> str:
    is_suspended = any(isinstance(node, _SUSPENDS) for one in block for node in walk(one.node))
    return "gradients would stay off while the function is suspended" * is_suspended


def _results(block: Sequence[Site]) -> Iterator[Site]:
    for site in block:
        parts = (getattr(node, "value", None) for node in walk(site.node) if isinstance(node, ast.stmt))
        for value in map(site.at, filter(None, parts)) if isinstance(site.node, ast.stmt) else [site]:
            stored = value.node.args if isinstance(value.parent, ast.Expr) and isinstance(value.node, ast.Call) else []
            yield from filter(may_have_graph, [value, *map(site.at, stored)])


def _backward_within(block: Sequence[Site], project: Project, depth: int) -> Site | None:
    """One in these statements, or in a function that they call, unless the call's constants switch it off."""
    for call in (one.at(node) for one in block for node in walk(one.node) if isinstance(node, ast.Call)):
        if is_backward(call):
            return call
        is_own = isinstance(getattr(call.node, "func", None), ast.Name) or "self" in names_in(call.node)
        for callee in names.callees(call, project) if is_own and depth < _MAX_CALL_DEPTH else ():
            body = [callee.at(node) for node in callee.scope.calls if not _is_settled(callee.at(node), call)]
            if found := _backward_within([one for one in body if one.scope is not call.scope], project, depth + 1):
                return found
    return None


def _is_settled(inner: Site, call: Site) -> bool:
    """Whether constants of the call decide a condition around `inner`. The trial run then shows which way."""
    assert isinstance(call.node, ast.Call) and isinstance(inner.scope.node, Function)
    given = names.bound_arguments(call.node, inner.scope)
    is_spread = any(isinstance(one, ast.Starred) for one in call.node.args) or not all(
        one.arg for one in call.node.keywords
    )
    parameters = {name for name, nodes in inner.scope.bindings.items() if [type(one) for one in nodes] == [ast.arg]}
    fixed = {name for name in parameters - {"self"} if isinstance(given.get(name, ast.Constant(0)), ast.Constant)}
    tests = (node.test for node in inner.scope.ancestors(inner.node) if isinstance(node, ast.If))
    return not is_spread and any(names_in(test) <= fixed for test in tests)
