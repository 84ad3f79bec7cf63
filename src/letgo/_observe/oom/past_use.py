"""References that nothing will read again: dead variables, values about to be replaced, and tracebacks."""

import ast
from collections.abc import Collection, Iterator
from dataclasses import dataclass
from itertools import takewhile

from letgo._judge.policy import MIN_BLAMED_SHARE
from letgo._model.excess import Excess, Staleness
from letgo._model.graph import Edge
from letgo._model.report import Culprit
from letgo._observe.oom.attributes import unread_attributes
from letgo._observe.oom.scene import Running, Scene
from letgo._tracing.liveness import Step
from letgo._tracing.syntax import (
    Function,
    base_of,
    header,
    leading_to,
    loads,
    name_of,
    names_called,
    spans,
    statements_in,
)

_MAX_LOOKAHEAD = 8  # statements between the running one and an assignment that is sure to follow it
_MAX_NAMES = 4


@dataclass(frozen=True)
class _Stale:
    edges: tuple[Edge, ...]
    name: str
    why: Staleness
    culprit: Culprit | None  # None where it is not the user's to change
    is_fresh: bool = False  # this step made it, so it shrinks with the batch


def find_held_past_use(scene: Scene, claimed: Collection[int], wanted: int) -> tuple[Excess, set[int]] | None:
    """With its buffers, none of which is among the `claimed`. This step's own values count if they free `wanted`."""
    found = [*_tracebacks(scene)]
    for frame in scene.stack:
        found += [*_replaced(scene, frame), *_dead(scene, frame)]
    found += (_Stale((one.edge,), one.name, "dead", one.culprit, one.is_reassigned) for one in unread_attributes(scene))
    found = list({stale.edges: stale for stale in reversed(found)}.values())[::-1]
    with_fresh = _waste(scene, found, claimed)
    if with_fresh and with_fresh[0].size >= wanted:
        return with_fresh
    return _waste(scene, [stale for stale in found if not stale.is_fresh], claimed)


def _waste(scene: Scene, found: list[_Stale], claimed: Collection[int]) -> tuple[Excess, set[int]] | None:
    """They are let go together, since a model, its optimizer and its last loss share their buffers."""
    freed = set(scene.links.freed_by({edge for stale in found for edge in stale.edges})).difference(claimed)
    beneath = {
        stale: scene.reached({edge.target for edge in stale.edges} & freed, lambda edge: edge.target in freed)
        for stale in found
        if stale.culprit
    }
    buffers = scene.buffers.intersection(at for nodes in beneath.values() for at in nodes)
    size, sizes = scene.bytes_of(buffers), {stale: scene.bytes_of(nodes) for stale, nodes in beneath.items()}
    named = [stale for stale in sizes if sizes[stale] >= max(1, MIN_BLAMED_SHARE * size)]
    if not named:
        return None
    named = sorted(named, key=lambda stale: (stale.why == "dead", -sizes[stale]))[:_MAX_NAMES]
    lead = named[0]
    holder = scene.observe(lead.edges, buffers, grows=False)
    culprits = tuple(dict.fromkeys(stale.culprit for stale in named if stale.culprit))
    names = tuple(dict.fromkeys(stale.name for stale in named if stale.name))
    return Excess("held_past_use", size, culprits, names, lead.why, holder), buffers


def _dead(scene: Scene, frame: Running) -> Iterator[_Stale]:
    scope, line = frame.scope, frame.call.line
    if scope is None or frame.step is None or frame.in_model:
        return
    if isinstance(scope.node, ast.Module) and frame is not _top_level(scene):  # others may import its globals
        return
    # A loop's iterator and a `with`'s manager are on Python's stack, where they hold what they were made from.
    around = [node for node in statements_in(scope.node) if isinstance(node, ast.For | ast.With) and spans(node, line)]
    in_use = set(map(name_of, loads(part for node in around for part in header(node))))
    for name, edge in frame.variables.items():
        if name in in_use or (readers := _readers(scene, frame, name)) is None:
            continue
        later = scope.readers_of(name, line, readers)
        made = scope.bindings(name, line)
        if not made and not _is_argument(scope.node, name):  # a comprehension's
            continue
        at = made[-1].lineno if made else getattr(scope.node, "lineno", line)
        culprit = frame.culprit(at) if frame.is_users else None
        is_fresh = _is_fresh(scene, frame, made)
        if not later:
            yield _Stale((edge,), name, "dead", culprit, is_fresh)
        elif not readers and (keys := _keys_read(later, name)) and scene.nodes[edge.target].label.type == "dict":
            for part in scene.links.outgoing[edge.target]:
                if part.via == "value" and part.name and part.name not in keys and _is_sole(scene, edge):
                    yield _Stale((part,), f'{name}["{part.name}"]', "dead", culprit, is_fresh)


def _top_level(scene: Scene) -> Running | None:
    return next((frame for frame in reversed(scene.stack) if frame.call.function == "<module>"), None)


def _is_sole(scene: Scene, edge: Edge) -> bool:
    return scene.nodes[edge.target].refcount == 1


def _is_argument(scope: ast.AST, name: str) -> bool:
    return isinstance(scope, Function) and any(getattr(node, "arg", "") == name for node in ast.walk(scope.args))


def _readers(scene: Scene, frame: Running, name: str) -> set[str] | None:
    """The functions through which the scope may read it. None if it can be read in ways that are not followed."""
    assert frame.scope
    scope = frame.scope
    direct = scope.captors(name)
    if not direct:
        return set()
    functions = {node: node.name for node in scope.node.body if isinstance(node, Function) and _is_plain(node)}
    readers = leading_to((functions[node] for node in direct if node in functions), [scene.outline(frame.call.file)])
    calls = {node.func for node in ast.walk(scope.node) if isinstance(node, ast.Call)}
    handed_on = any(name_of(node) in readers and node not in calls for node in loads([scope.node]))
    captors = {captor for each in (name, *readers) for captor in scope.captors(each)}
    return None if handed_on or not captors <= functions.keys() else readers


def _is_plain(function: Function) -> bool:
    """Whether it runs only while a call by its name does."""
    wrappers = {name_of(getattr(node, "func", node)) for node in function.decorator_list}
    deferring = (ast.Yield, ast.YieldFrom, ast.Lambda, ast.GeneratorExp, ast.AsyncFunctionDef, ast.FunctionDef)
    inner = (node for statement in function.body for node in ast.walk(statement))
    is_direct = isinstance(function, ast.FunctionDef) and wrappers <= {"no_grad", "inference_mode"}
    return is_direct and not any(isinstance(node, deferring) for node in inner)


def _keys_read(steps: Collection[Step], name: str) -> set[object]:
    """The constant keys that these steps look up in it; none if any uses it as a whole."""
    nodes = [node for step in steps for part in header(step.statement) for node in ast.walk(part)]
    keyed = {
        n.value: n.slice.value for n in nodes if isinstance(n, ast.Subscript) and isinstance(n.slice, ast.Constant)
    }
    uses = [node for node in nodes if isinstance(node, ast.Name) and node.id == name]
    is_keyed = all(name in step.reads for step in steps) and all(use in keyed for use in uses)
    return {keyed[use] for use in uses} if is_keyed else set()


def _is_fresh(scene: Scene, frame: Running, made: Collection[ast.stmt]) -> bool:
    """Whether it was made in this turn of the innermost loop that is running."""
    looping = next((one for one in scene.stack if one.loops and not one.in_model), None)
    if looping is None or scene.stack.index(looping) < scene.stack.index(frame):
        return False
    start = frame.loops[0].lineno if frame.loops else 0
    return not made or any(start <= statement.lineno < frame.call.line for statement in made)


def _replaced(scene: Scene, frame: Running) -> Iterator[_Stale]:
    """What the running statement, or one that is sure to follow it, assigns to before anything can read it."""
    if frame.step is None or frame.in_model or not frame.is_users:
        return
    inner = list(takewhile(lambda other: other is not frame, scene.stack))
    code: list[ast.AST] = [other.scope.node for other in inner if other.scope and other.is_users]
    step, outline = frame.step, scene.outline(frame.call.file)
    for _ in range(_MAX_LOOKAHEAD):
        code += header(step.statement)
        for target in step.statement.targets if isinstance(step.statement, ast.Assign) else ():
            for one in target.elts if isinstance(target, ast.Tuple) else [target]:
                name = name_of(one)
                reading = [f.name for _, f in outline.functions if _is_read(one, [f])]
                if not name or _is_read(one, code) or leading_to(reading, [outline]) & names_called(code):
                    continue
                if (edge := _reference(scene, frame, one)) and not _is_handed_on(one, code):
                    yield _Stale((edge,), ast.unparse(one), "replaced", frame.culprit(step.statement.lineno))
        if len(step.following) != 1 or step.handlers or isinstance(step.statement, ast.For):
            return
        step = step.following[0]


def _is_read(target: ast.expr, code: list[ast.AST]) -> bool:
    return any(type(node) is type(target) and name_of(node) == name_of(target) for node in loads(code))


def _is_handed_on(target: ast.expr, code: list[ast.AST]) -> bool:
    """Whether an attribute's owner is an argument of a call, which may read any attribute."""
    calls = (node for part in code for node in ast.walk(part) if isinstance(node, ast.Call))
    given = {name_of(value) for call in calls for value in (*call.args, *(word.value for word in call.keywords))}
    return isinstance(target, ast.Attribute) and name_of(base_of(target)) in given


def _reference(scene: Scene, frame: Running, target: ast.expr) -> Edge | None:
    """The reference that `name` or `name.attribute` stands for."""
    if isinstance(target, ast.Name):
        return frame.variables.get(target.id) or scene.globals_of(frame.call.file).get(target.id)
    owner = _reference(scene, frame, target.value) if isinstance(target, ast.Attribute) else None
    parts = scene.parts(owner.target) if owner else ()
    return next((edge for edge in parts if edge.kind == ("attribute", name_of(target))), None)


def _tracebacks(scene: Scene) -> Iterator[_Stale]:
    """The locals of the calls that an exception has ended, while the program handles it or keeps it."""
    links, nodes = scene.links, scene.nodes
    ended = {
        edge.target
        for at in scene.reach.parent
        if nodes[at].label.type == "traceback"
        for edge in links.outgoing[at]
        if nodes[edge.target].label.role == nodes[edge.target].label.type == "frame"
    }
    edges = tuple(edge for at in sorted(ended) for edge in links.outgoing[at] if edge.via in ("local", "plumbing"))
    if not edges:
        return
    for frame in sorted(scene.stack, key=lambda frame: not frame.is_users):
        tries = (node for node in statements_in(frame.scope.node) if isinstance(node, ast.Try)) if frame.scope else ()
        for handler in [one for node in tries for one in node.handlers if spans(one, frame.call.line)][-1:]:
            yield _Stale(edges, "", "handled", frame.culprit(handler.lineno))
            return
    for frame in scene.stack:
        for name, edge in frame.variables.items():
            within = scene.reached([edge.target], lambda edge: edge.via in ("item", "value") or "trace" in edge.name)
            made = frame.scope.bindings(name, frame.call.line) if frame.scope else []
            if made and any(nodes[at].label.type == "traceback" for at in within):
                yield _Stale(edges, name, "kept_error", frame.culprit(made[-1].lineno))
                return
