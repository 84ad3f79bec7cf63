"""Attributes of the program's own objects that no code which is still to run will read."""

import ast
from collections.abc import Iterator
from typing import NamedTuple

from letgo._model.graph import Edge
from letgo._model.report import Culprit
from letgo._observe.oom.scene import Running, Scene
from letgo._tracing.syntax import Function, called, header, loads, name_of, spans, statements_in

_DEFERRING = (ast.Yield, ast.YieldFrom, ast.Await)


class Unread(NamedTuple):
    edge: Edge
    name: str  # with its owner's
    culprit: Culprit  # the assignment
    is_reassigned: bool  # by code that is still to run


def unread_attributes(scene: Scene) -> Iterator[Unread]:
    """Of the objects in the running frames' variables. Names are matched alone, so any `.name` counts as a read."""
    owners: dict[int, list[str]] = {}
    for frame in scene.stack:
        for name, edge in frame.variables.items() if frame.is_users and not frame.in_model else ():
            if _is_plain_instance(scene, edge.target):
                owners.setdefault(edge.target, []).append(name)
    if not owners or not scene.has_source:
        return
    code = [node for part in _code_to_run(scene) for node in ast.walk(part)]
    attributes = [node for node in code if isinstance(node, ast.Attribute)]
    read = {node.attr for node in attributes if isinstance(node.ctx, ast.Load)}
    read |= {name_of(node.target) for node in code if isinstance(node, ast.AugAssign)}
    for owner, names in owners.items():
        for edge in () if _escapes(scene, owner, names, code) else scene.parts(owner):
            if edge.via == "attribute" and edge.name not in read and (line := _assignment(scene, owner, edge.name)):
                yield Unread(edge, f"{names[0]}.{edge.name}", line, any(n.attr == edge.name for n in attributes))


def _escapes(scene: Scene, owner: int, names: list[str], code: list[ast.AST]) -> bool:
    """Whether it can reach code that reads attributes without naming them, as `getattr` and `pickle` do."""
    holders = (edge for edge in scene.links.incoming[owner] if edge.source in scene.reach.parent)
    if any(edge.via in ("item", "value", "key", "member", "attribute") for edge in holders):
        return True
    parameters: dict[str, set[str]] = {}
    for _, function in (each for file in scene.users_files for each in scene.outline(file).functions):
        named = (node.arg for node in ast.walk(function.args) if isinstance(node, ast.arg))
        parameters.setdefault(function.name, set()).update(named)
    given = {
        value: parameters[called(call)]
        for call in code
        if isinstance(call, ast.Call) and called(call) in parameters
        for value in (*call.args, *(word.value for word in call.keywords))
    }
    bases = {node.value for node in code if isinstance(node, ast.Attribute) and not node.attr.startswith("__")}
    uses = [node for node in code if isinstance(node, ast.Name) and isinstance(node.ctx, ast.Load)]
    aliases = ["self", *names]
    for alias in aliases:
        for use in (use for use in uses if use.id == alias and use not in bases):
            if use not in given:
                return True
            aliases += given[use].difference(aliases)
    return False


def _is_plain_instance(scene: Scene, node: int) -> bool:
    """Whether all its methods are in the user's file: a library's base class may read any attribute."""
    label = scene.nodes[node].label
    if label.role != "object" or label.file not in scene.users_files:
        return False
    classes = {one.name: one for one in ast.walk(scene.outline(label.file).tree) if isinstance(one, ast.ClassDef)}
    lineage = [label.type.rpartition(".")[2]]
    for name in lineage:
        if name not in classes:
            return False
        lineage += {name_of(base) for base in classes[name].bases} - {"object", "ABC", *lineage}
    return True


def _code_to_run(scene: Scene) -> list[ast.AST]:
    """The rest of each running call, callbacks, and every function that those name."""
    outlines = [scene.outline(file) for file in scene.users_files]
    nodes = [node for outline in outlines for node in ast.walk(outline.tree)]
    calls = {node.func for node in nodes if isinstance(node, ast.Call)}
    named = list(loads(outline.tree for outline in outlines))
    only_called = {name_of(node) for node in named} - {name_of(node) for node in named if node not in calls}
    waiting = {function for outline in outlines for _, function in outline.functions}
    code: list[ast.AST] = [node for node in nodes if isinstance(node, ast.Lambda)]
    code += (function for function in waiting if _runs_unseen(function, only_called))
    for frame, caller in zip(scene.stack, [*scene.stack[1:], None], strict=True):
        if frame.is_users and frame.scope:
            is_callback = caller is not None and not caller.is_users and isinstance(frame.scope.node, Function)
            code += [frame.scope.node] if is_callback or not frame.step else _rest_of(frame)
    for part in code:
        names = set(map(name_of, loads([part])))
        reached = {function for function in waiting if function.name in names}
        waiting -= reached
        code += reached
    return code


def _runs_unseen(function: Function, only_called: set[str]) -> bool:
    """Whether it can run with no call by its name. A constructor reads only the new object's attributes."""
    defers = any(isinstance(node, _DEFERRING) for node in ast.walk(function))
    return function.name != "__init__" and (defers or function.name not in only_called)


def _rest_of(frame: Running) -> list[ast.AST]:
    assert frame.scope and frame.step
    steps = [frame.step]
    for step in steps:
        steps += [other for other in dict.fromkeys((*step.following, *step.handlers)) if other not in steps]
    # A loop's iterator and a `with`'s manager go on using what they were made from.
    around = (one for one in statements_in(frame.scope.node) if spans(one, frame.call.line))
    return [part for statement in (*around, *(step.statement for step in steps)) for part in header(statement)]


def _assignment(scene: Scene, owner: int, name: str) -> Culprit | None:
    label = scene.nodes[owner].label
    found = [
        Culprit(label.file, statement.lineno, function_name, "inferred")
        for function_name, function in scene.outline(label.file).functions
        for statement in statements_in(function)
        if isinstance(statement, ast.Assign) and not isinstance(statement.value, ast.Constant)
        if any(isinstance(n, ast.Attribute) and n.attr == name for one in statement.targets for n in ast.walk(one))
    ]
    return max(found, key=lambda line: (line.function.startswith(f"{label.type}."), line.line), default=None)
