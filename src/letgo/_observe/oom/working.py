"""Tells a working set from a leak. Captures by the clock can all fall inside one pass, in which memory only rises."""

from collections.abc import Collection

from letgo._model.observation import Observation
from letgo._observe.oom.graphs import fate_of_variable
from letgo._observe.oom.scene import Scene
from letgo._tracing.graph_flow import Fate


def is_working_set(scene: Scene, leak: Observation, explained: Collection[int]) -> bool:
    """Whether a running pass holds it, a backward pass will walk it, or it is among the `explained` buffers."""
    path = leak.cut.path if leak.cut and leak.holder != "cycle" else ()
    if not path or ends_in(scene, leak, explained):
        return bool(path)
    root, holder = path[0], path[0].holder.label
    if any(reference.via == "attribute" for reference in path):  # a local such as `self` leads to lasting holders
        return False
    for frame in scene.stack:
        if frame.call.file == holder.file and frame.call.function == (
            holder.name if root.via != "global" else "<module>"
        ):
            if frame.in_model and root.via != "global":
                return True
            if root.name in frame.variables and Fate.WALKED in fate_of_variable(scene, frame, root.name):
                return any(reference.name == "grad_fn" for reference in path)
    return False


def ends_in(scene: Scene, leak: Observation, buffers: Collection[int]) -> bool:
    """The leak may be from an earlier capture, so its path is matched by address."""
    path = leak.cut.path if leak.cut and leak.holder != "cycle" else ()
    return bool(path) and any(scene.nodes[at].address == path[-1].target.address for at in buffers)
