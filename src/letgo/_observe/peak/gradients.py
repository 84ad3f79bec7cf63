"""Finds gradients that stay after the optimizer has used them, and replays clearing them at once."""

import ast
from collections import defaultdict
from collections.abc import Iterator

from letgo._model.lifetimes import ALIVE, BORN_IN_BACKWARD, SHARED
from letgo._model.peak import Edit
from letgo._model.waste import Change, Saving
from letgo._observe.peak.holders import Holders
from letgo._observe.peak.past_use import has_unseen_readers
from letgo._observe.peak.places import extent
from letgo._observe.peak.scene import Scene

_ZEROING = ("zero_", "_foreach_zero_")


def find_stale_gradients(scene: Scene, holders: Holders) -> Iterator[Saving]:
    places, replay = scene.places, scene.replay
    stretches = defaultdict(list)
    for number, buffer in enumerate(scene.buffers):
        is_gradient = buffer.flags & BORN_IN_BACKWARD and holders.claim(number).category == "gradients"
        if is_gradient and not buffer.flags & SHARED and not has_unseen_readers(scene, buffer):
            for site, start, end, until in _stale_stretches(scene, number):
                if not places.backward[site]:  # otherwise nothing has used it: it may be accumulating
                    stretches[places.statement(places.own_line[site])].append((number, start, end, until))
    for frame, found in stretches.items():
        step = places.step(frame)
        untils = [until for *_, until in found if _clears(scene, until)]
        if step is None or not (untils or scene.recording.ending == "exit"):
            continue
        runs = scene.steps_of((frame.file, frame.function))
        changes = [
            Change(
                number, max(runs.ends[runs.at(start - 1)] * (runs.keys[runs.at(start - 1)] is step), start), end, size
            )
            for number, start, end, _ in found
            if (size := replay.buffers[number].size)
        ]
        clearing = places.statement(places.own_line[untils[0]]) if untils else None
        cleared_by = places.step(clearing) if clearing else None
        is_beside = clearing is not None and (clearing.file, clearing.function) == (frame.file, frame.function)
        owner = _receiver(cleared_by.statement, "zero_grad") if cleared_by and is_beside else ""
        names = tuple(filter(None, [owner or _receiver(step.statement, "step")]))
        edit = Edit("zero_grad", frame.file, frame.function, "after", extent(step.statement), names)
        blamed = (frame, clearing) if clearing else (frame,)
        yield Saving("held_past_use", (edit,), tuple(changes), blamed, bool(untils), until=blamed[-1])


def _stale_stretches(scene: Scene, number: int) -> Iterator[tuple[int, int, int, int]]:
    """The site of the last read, the stretch, and the site that clears it."""
    places, replay, buffer = scene.places, scene.replay, scene.buffers[number]
    if places.work(buffer.used_at) not in _ZEROING and (buffer.died != ALIVE or scene.recording.ending == "exit"):
        yield buffer.used_at, replay.last_uses[number], replay.ends[number], buffer.died_at
    # With set_to_none=False the buffer stays, but has nothing in it from before it is zeroed until backward.
    for gap in replay.gaps.get(number, ()):
        if places.work(gap.start_at) in _ZEROING:
            yield gap.start_at, replay.moment(gap.start), replay.moment(gap.end), gap.start_at
        elif places.work(gap.end_at) in _ZEROING:
            yield gap.start_at, replay.moment(gap.start), replay.moment(gap.end), gap.end_at


def _clears(scene: Scene, site: int) -> bool:
    return any(scene.places.sites[at].function.endswith("zero_grad") for at in scene.places.stack(site))


def _receiver(statement: ast.stmt, method: str) -> str:
    """`optimizer`, from `optimizer.step()` or from `scaler.step(optimizer)`."""
    for node in ast.walk(statement):
        if isinstance(node, ast.Call) and isinstance(node.func, ast.Attribute) and node.func.attr == method:
            subject = node.args[0] if node.args and method == "step" else node.func.value
            is_plain = all(isinstance(part, ast.Name | ast.Attribute | ast.Load) for part in ast.walk(subject))
            return ast.unparse(subject) if is_plain else ""
    return ""
