"""Results that a comprehension has piled up. No variable has them: they are on Python's stack."""

import ast

from letgo._graph.tally import population
from letgo._judge import policy
from letgo._model.facts import InFlight
from letgo._model.observation import Observation
from letgo._model.report import fingerprint
from letgo._model.series import Trend
from letgo._observe.oom.piles import Pile
from letgo._observe.oom.scene import Running, Scene
from letgo._tracing.accumulation import is_joining
from letgo._tracing.syntax import header

_COMPREHENSIONS = (ast.ListComp, ast.DictComp, ast.GeneratorExp)


def find_comprehension_pile(scene: Scene) -> Pile | None:
    """Only where it calls a model or is being concatenated, since others make a model's own parts."""
    frame = next((one for one in scene.stack if one.is_users and not one.in_model and _comprehensions(one)), None)
    if frame is None:
        return None
    oom_event, buffers = scene.oom_event, _unnamed_results(scene)
    gathering = any(
        is_joining(call) and (call.end_lineno, call.end_col_offset) == frame.call.end
        for call in _nodes(frame)
        if isinstance(call, ast.Call) and any(isinstance(argument, _COMPREHENSIONS) for argument in call.args)
    )
    # Unwinding has freed them. A concatenation asks for as much as its parts have.
    unwound = oom_event.requested if gathering and oom_event.unwound else oom_event.unwound
    size = scene.bytes_of(buffers) or unwound
    is_many = gathering or (scene.stack[0].in_model and size >= policy.MIN_UNWOUND_RATIO * oom_event.requested > 0)
    if not is_many or size < policy.MIN_PILE_SHARE * (size + scene.bytes_of(scene.buffers - buffers)):
        return None
    line = frame.culprit(_comprehensions(frame)[0].lineno)
    name = fingerprint("held", "comprehension", line.function)
    return Pile(
        Observation(name, oom_event.device, size, "root", None, Trend("lasting"), None, (line,), (InFlight(),)), buffers
    )


def _nodes(frame: Running) -> list[ast.AST]:
    return [node for part in header(frame.step.statement) for node in ast.walk(part)] if frame.step else []


def _comprehensions(frame: Running) -> list[ast.expr]:
    """Those that it is running, or that the running call was given."""
    running = (
        n for n in _nodes(frame) if isinstance(n, ast.expr) and (n.end_lineno, n.end_col_offset) == frame.call.end
    )
    given = (part for node in running for part in (node, *getattr(node, "args", ())))
    found = [node for node in _nodes(frame) if isinstance(node, _COMPREHENSIONS)]
    around = [
        n for n in found if (n.lineno, n.col_offset) < frame.call.end <= (n.end_lineno or 0, n.end_col_offset or 0)
    ]
    return [*around, *(node for node in given if isinstance(node, _COMPREHENSIONS))]


def _unnamed_results(scene: Scene) -> set[int]:
    links, parent = scene.links, scene.reach.parent
    lists = [
        at
        for at, edge in parent.items()
        if scene.nodes[at].label.type in ("list", "dict")
        and (edge is None or edge.name == "<value stack>")
        and population(scene.nodes, (edge.target for edge in links.outgoing[at])) >= policy.MIN_OOM_PILE_ENTRIES
    ]
    return scene.buffers & scene.reached(lists, lambda edge: parent.get(edge.target) is edge)
