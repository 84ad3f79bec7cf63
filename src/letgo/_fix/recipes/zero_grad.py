"""Gradients cleared as soon as the optimizer has used them."""

import ast
import re

from letgo._edits.splices import Awkward
from letgo._fix.project import Project, Site
from letgo._fix.proposals import Proposal
from letgo._fix.safety import names
from letgo._fix.safety.gradients import is_backward
from letgo._lint.syntax import arguments, dotted, last_name
from letgo._tracing.liveness import Step

_READS_GRADIENTS = re.compile(r"\.grad\b|grad_norm|grad_value|_grads?\(")


def clear_after(site: Site, optimizer: str, project: Project) -> Proposal:
    if not optimizer:
        raise Awkward("the source does not show which optimizer has these gradients")
    call = f"{optimizer}.zero_grad()"
    last = site.statement
    for following in site.block[site.block.index(last) + 1 :][:1]:  # `scaler.step` and `scaler.update` are a pair
        last = following if ast.unparse(following).endswith(".update()") else last
    splices = [site.file.layout.after(last, call)]
    return Proposal("zero_grad", f"`{call}` after the step", site, splices, _objection(site, optimizer, project))


def _objection(site: Site, optimizer: str, project: Project) -> str:
    """Every way from here must clear the gradients anyway, before it reads them or adds to them."""

    def clears(step: Step) -> bool:
        return any(dotted(getattr(node, "func", None)) == f"{optimizer}.zero_grad" for node in names.nodes_of(step))

    # With `set_to_none=False`, a weight that a step leaves out is still updated, and with no gradient it is not.
    for call in (call for call in site.scope.calls if dotted(call.func) == f"{optimizer}.zero_grad"):
        if any(getattr(given, "value", None) is not True for given in arguments(call)):
            return f"{site.at(call).quote()} may keep the gradients as zeros"
    steps = names.later_steps(site, clears)
    if site.scope.is_function:  # it may return, and be called again
        steps += names.steps_from(
            [step for step in site.flow.steps if step.statement is site.scope.node.body[0]], clears
        )
        for file, scope in project.mentioning("grad", site.file):
            reads = (node for node in scope.parents if isinstance(node, ast.Attribute) and node.attr == "grad")
            if scope is not site.scope and (read := next(reads, None)):
                return f"{Site(file, scope, read).quote()} may read the gradients after the step"
    for node in (node for step in steps if not clears(step) for node in names.nodes_of(step)):
        if is_backward(site.at(node)):
            return f"{site.at(node).quote()} may add to gradients that have not been cleared"
        if isinstance(node, ast.Attribute | ast.Call) and _reads_gradients(site.at(node), optimizer, project):
            return f"{site.at(node).quote()} may read the gradients after the step"
    return ""


def _reads_gradients(site: Site, optimizer: str, project: Project) -> bool:
    if not isinstance(site.node, ast.Call):
        return last_name(site.node) == "grad"
    name = last_name(site.node.func)
    functions = [one for one in names.reached(site, project) if one.scope is not site.scope]
    if any(is_backward(one.at(call)) for one in functions for call in one.scope.calls):
        return True
    texts = [f"{name}(", *(one.scope.text for one in functions)]
    is_step = dotted(site.node.func) == f"{optimizer}.step"
    return is_step or any(_READS_GRADIENTS.search(re.sub(r"(zero|no|requires)_grad", "", text)) for text in texts)
