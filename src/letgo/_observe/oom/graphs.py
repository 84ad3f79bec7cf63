"""Activations that are saved for a backward pass which the rest of the program never makes."""

import ast
from collections.abc import Collection, Iterable, Iterator
from dataclasses import replace

from letgo._model.excess import Excess
from letgo._model.graph import Edge
from letgo._observe.oom.scene import Running, Scene
from letgo._tracing.graph_flow import Fate, fate_of, is_backward
from letgo._tracing.syntax import called, header, names_called


def find_needless_graph(scene: Scene, claimed: Collection[int]) -> tuple[Excess, set[int]] | None:
    """With its buffers, none of which is among the `claimed`."""
    graph = set(scene.links.having("autograd"))
    if not graph:
        return None
    outside = [frame for frame in scene.stack if not frame.in_model]
    unwalked = {
        edge: frame
        for frame in scene.stack
        if frame.scope
        for edge in _unwalked(scene, frame)
        if _holds_graph(scene, edge.target)
    }
    skipped, in_flight = set(unwalked), scene.only_infers or not _fate_in_flight(scene)
    if in_flight:  # the call that runs the model is the place to change
        unwalked = {edge: frame for edge, frame in unwalked.items() if not frame.in_model}
    unseen = [at for at, node in enumerate(scene.nodes) if node.excess]
    if in_flight:
        parts = ((one, edge) for one in scene.stack for at in one.nodes for edge in scene.links.outgoing[at])
        skipped.update(edge for frame, edge in parts if frame.in_model or edge.name == "<value stack>")
    needed = scene.reached([*scene.roots, *(() if in_flight else unseen)], lambda edge: edge not in skipped)
    needless = graph if scene.only_infers else graph - needed
    beneath = scene.reached(needless, _is_autograds)
    starts = [*scene.roots, *(at for at in unseen if at not in beneath)]
    kept = scene.reached(starts, lambda edge: edge.target not in needless)
    saved = scene.buffers.intersection(beneath).difference(kept, claimed)
    if not saved:
        return None
    shares = {edge: scene.bytes_of(saved & scene.reached([edge.target], _is_data)) for edge in unwalked}
    lead = max(shares, key=shares.__getitem__, default=None)
    if lead and shares[lead] * 2 < scene.bytes_of(saved) and in_flight:
        lead = None
    frame = unwalked[lead] if lead else next((frame for frame in outside if frame.step), None)
    if frame is None or frame.scope is None:
        return None
    calls_model = in_flight and frame is outside[0] and scene.stack[0].in_model
    lines = (
        [] if calls_model or not lead or lead.via == "attribute" else frame.scope.bindings(lead.name, frame.call.line)
    )
    culprits = [frame.culprit(lines[-1].lineno if lines else frame.call.line)]
    if not frame.is_users:
        culprits += [one.culprit(one.call.line, caller=True) for one in outside if one.is_users][:1]
    seen = scene.observe([lead], saved, grows=False) if lead else None
    waste = Excess("needless_graph", scene.bytes_of(saved), tuple(culprits), (lead.name,) if lead else ())
    return replace(waste, holder=seen), saved


def fate_of_variable(scene: Scene, frame: Running, name: str) -> Fate:
    return _fate(scene, scene.stack[scene.stack.index(frame) :], [name])


def _unwalked(scene: Scene, frame: Running) -> Iterator[Edge]:
    for name, edge in frame.variables.items():
        if scene.only_infers:
            yield from (edge, *(part for part in scene.parts(edge.target) if part.via == "attribute"))
        elif _holds_graph(scene, edge.target) and not fate_of_variable(scene, frame, name):
            yield edge


def _fate_in_flight(scene: Scene) -> Fate:
    """Of the value that the innermost statement outside any model is computing."""
    for frame in scene.stack:
        function = [frame.scope.node] if frame.scope and frame.in_model else []  # it may differentiate by itself
        if any(map(is_backward, {frame.call.function.rpartition(".")[2], *names_called(function)})):
            return Fate.WALKED
    outside = [frame for frame in scene.stack if not frame.in_model]
    return _fate(scene, outside, ()) if any(frame.step for frame in outside) else Fate.UNKNOWN


def _fate(scene: Scene, frames: Iterable[Running], names: Collection[str]) -> Fate:
    """From the first frame's variables, or else its result, outwards for as long as it is returned."""
    fate = Fate.DROPPED
    for frame in frames:
        if not (frame.scope and frame.step):
            if names or not frame.passes_on:
                return fate | Fate.UNKNOWN
            continue
        results = () if names else _results(frame)
        found = fate_of(frame.scope, scene.outline(frame.call.file), frame.step, names, results)
        fate, names = fate | found & ~Fate.RETURNED, ()
        if Fate.RETURNED not in found:
            break
    return fate


def _results(frame: Running) -> list[ast.AST]:
    """The running expression, and the statement's other calls, whose results may be waiting on Python's stack."""
    nodes = [node for part in header(frame.step.statement) for node in ast.walk(part)] if frame.step else []
    ends = {node: (node.end_lineno, node.end_col_offset) for node in nodes if isinstance(node, ast.expr)}
    running = [node for node, end in ends.items() if end == frame.call.end and not isinstance(node, ast.Name)]
    inner = {inner for node in running[-1:] for inner in ast.walk(node)}
    done = (node for node, end in ends.items() if called(node) and (not running or end < frame.call.end))
    return [*running, *(node for node in done if node not in inner)]


def _holds_graph(scene: Scene, node: int) -> bool:
    """Whether it is a tensor with a graph, or a container of such."""
    within = scene.reached([node], lambda edge: edge.via in ("item", "value"))
    return any(edge.name == "grad_fn" for at in within for edge in scene.links.outgoing[at])


def _is_autograds(edge: Edge) -> bool:
    return edge.via in ("native", "storage", "chain")


def _is_data(edge: Edge) -> bool:
    return edge.via in ("item", "value") or _is_autograds(edge)
