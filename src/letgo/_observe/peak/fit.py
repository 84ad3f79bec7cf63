"""What would fit: the largest batch, and the peak with the repeated block checkpointed."""

import re
from collections import Counter, defaultdict
from collections.abc import Iterator

from letgo._judge import policy
from letgo._model.lifetimes import BORN_IN_BACKWARD, READ_BY_BACKWARD, SAVED
from letgo._model.peak import Fit
from letgo._model.stacks import is_plumbing
from letgo._model.waste import Change
from letgo._observe.peak.heap import Heap
from letgo._observe.peak.holders import Holders
from letgo._observe.peak.scene import Scene

_SHAPE = re.compile(r"(\w+)\s*[\[(]([\d, ]*)[\])]")


def find_fit(scene: Scene, holders: Holders, limit: int | None) -> Fit:
    replay = scene.replay
    numbers = _scaled(scene, holders)
    scaled = replay.totals((replay.starts[n], replay.ends[n], scene.buffers[n].size) for n in numbers)
    capacity, factor = limit or scene.recording.capacities.get(replay.device), None
    if capacity and scaled[replay.top]:
        pairs = list(zip(replay.levels, scaled, strict=True))
        factor = max(min((capacity - level + part) / part for level, part in pairs if part), 0)
        usable = policy.USABLE_LIMIT_SHARE if limit else policy.USABLE_ROOM_SHARE
        factor *= all(level - part <= capacity for level, part in pairs) * usable
    block, changes = _checkpointed(scene, holders)
    saved = replay.saving(changes) if changes else 0
    return Fit(scaled[replay.top], _batch(scene, numbers), capacity, factor, block, saved)


def _scaled(scene: Scene, holders: Holders) -> set[int]:
    """All that a pass makes is taken to grow with the batch, unless it is known to follow the weights."""
    replay, places, casts = scene.replay, scene.places, _casts_of_weights(scene)
    found = set()
    for number, buffer in enumerate(scene.buffers):
        claim, site = holders.claim(number), buffer.born_at
        if claim.category in ("parameters", "gradients", "optimizer", "unknown") or claim.kind == "workspace":
            continue
        if buffer.flags & BORN_IN_BACKWARD:
            is_scaled = places.work(buffer.used_at) != "AccumulateGrad"
        elif places.module_call[site] or (buffer.flags & SAVED and buffer.uses <= 1):
            is_scaled = buffer.origin not in casts
        else:
            recurs = len(replay.siblings(buffer)) > 1 and bool(buffer.died_at)
            is_scaled = recurs and not places.optimizer[site] and not _follows_weights(scene, site)
        if is_scaled:
            found.add(number)
    return found


def _follows_weights(scene: Scene, site: int) -> bool:
    """Whether PyTorch's own utilities made it, as they do to clip, copy, load or shard parameters."""
    parts = ("/torch/nn/utils/", "/torch/nn/modules/", "/torch/distributed/", "/torch/serialization", "/torch/amp/")
    files = (scene.places.sites[at].file for at in scene.places.stack(site))
    return any(is_plumbing(file) and part in file for file in files for part in parts)


def _shapes(heap: Heap, node: int) -> Iterator[tuple[int, str, tuple[int, ...]]]:
    for array in heap.arrays_of(node):
        if match := _SHAPE.search(heap.nodes[array].label.name):
            yield array, match[1], tuple(int(size) for size in match[2].split(",") if size.strip())


def _casts_of_weights(scene: Scene) -> set[tuple[int, int]]:
    """The origins at which autocast makes a parameter's shape in another dtype."""
    found = set()
    for heap in scene.heaps:
        weights, others = defaultdict(set), []
        for born, node in heap.buffers.items():
            for _, dtype, shape in _shapes(heap, node):
                if heap.parameter_of(node) is not None:
                    weights[tuple(sorted(shape))].add(dtype)
                elif born in scene.replay.numbers:
                    others.append((scene.buffers[scene.replay.numbers[born]], dtype, tuple(sorted(shape))))
        found |= {b.origin for b, dtype, shape in others if weights[shape] and dtype not in weights[shape]}
    return found


def _batch(scene: Scene, scaled: set[int]) -> int | None:
    """The first dimension that most of the named tensors have, of those that grow with the batch."""
    counts = Counter[int]()
    for heap in scene.heaps:
        for born, node in heap.buffers.items():
            if scene.replay.numbers.get(born) in scaled:
                counts.update({shape[0] for at, _, shape in _shapes(heap, node) if shape[1:] and at in heap.names})
    ranked = counts.most_common(2)
    return ranked[0][0] if ranked and (not ranked[1:] or ranked[0][1] > ranked[1][1]) else None


def _checkpointed(scene: Scene, holders: Holders) -> tuple[str, list[Change]]:
    """What a block saves is gone from its last use in the forward pass until the block's own backward begins."""
    places = scene.places
    calls: dict[str, dict[int, list[int]]] = defaultdict(lambda: defaultdict(list))
    blocks: dict[int, tuple[str, int]] = {}
    for number, buffer in enumerate(scene.buffers):
        if buffer.flags & SAVED and buffer.flags & READ_BY_BACKWARD and not buffer.flags & BORN_IN_BACKWARD:
            if buffer.born_at not in blocks:
                paths = ((holders.module_of(at), at) for at in places.stack(buffer.born_at) if places.sites[at].module)
                blocks[buffer.born_at] = [("", 0), *((path, at) for path, at in paths if path.endswith("[*]"))][-1]
            path, call = blocks[buffer.born_at]
            calls[path][call] += [number] * bool(path)
    sizes = {path: sum(scene.buffers[n].size for ns in found.values() for n in ns) for path, found in calls.items()}
    block = max(sizes, key=sizes.__getitem__, default="")
    if not block or len(calls[block]) < 2:
        return "", []
    return block, [change for call, numbers in calls[block].items() for change in _recomputed(scene, call, numbers)]


def _recomputed(scene: Scene, call: int, numbers: list[int]) -> Iterator[Change]:
    replay, places, waits = scene.replay, scene.places, []
    for number in numbers:
        gap = next((gap for gap in replay.gaps.get(number, ()) if places.backward[gap.end_at]), None)
        # The block's result is the next one's input, which a checkpoint keeps.
        if gap and call in places.stack(gap.start_at):
            waits.append((number, replay.moment(gap.start), replay.moment(gap.end)))
    passes: list[list[tuple[int, int, int]]] = []
    for wait in waits:
        if not passes or wait[1] >= passes[-1][0][2]:
            passes.append([])
        passes[-1].append(wait)
    for together in passes:
        back = min(end for _, _, end in together)
        yield from (Change(number, start, back, scene.buffers[number].size) for number, start, _ in together)
