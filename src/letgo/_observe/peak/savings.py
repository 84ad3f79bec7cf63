"""Replays each possible edit, and joins those that belong together."""

from collections import defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import replace

from letgo._judge import policy
from letgo._model.waste import Change, Saving
from letgo._observe.peak.gradients import find_stale_gradients
from letgo._observe.peak.graphs import find_needless_graphs
from letgo._observe.peak.holders import Holders
from letgo._observe.peak.idle import find_idle_holders, find_work_between_passes
from letgo._observe.peak.past_use import find_held_past_use
from letgo._observe.peak.replay import Replay, disjoint
from letgo._observe.peak.scene import Scene
from letgo._observe.peak.temporaries import find_temporaries

_MAX_CANDIDATES = 24  # each replay takes time in proportion to the record


def find_savings(scene: Scene, holders: Holders) -> list[Saving]:
    replay = scene.replay
    found = [
        *find_held_past_use(scene, holders),
        *find_stale_gradients(scene, holders),
        *find_needless_graphs(scene, holders),
        *find_idle_holders(scene, holders),
        *find_work_between_passes(scene),
        *find_temporaries(scene, holders),
    ]
    sizes = [(_most_at_once(one.changes), one) for one in found]
    sizes.sort(key=lambda pair: -pair[0])
    found = [one for size, one in sizes[:_MAX_CANDIDATES] if size >= policy.MIN_EDIT_SHARE * replay.peak]
    by_function: dict[tuple[str, str], list[Saving]] = defaultdict(list)
    others: list[Saving] = []
    for one in found:
        is_release = one.edits[0].action in ("delete", "set_none")
        (by_function[one.edits[0].file, one.edits[0].function] if is_release else others).append(one)
    grouped = [_joined(replay, _needed(replay, group) or group) for group in by_function.values()]
    alone = [*grouped, *(_joined(replay, [one]) for one in others)]
    own = [one for one in alone if one.cause != "temporary" and all(scene.places.is_own(e.file) for e in one.edits)]
    for candidates in [one for one in own if one.sure], own:
        parts = _needed(replay, candidates)
        if parts[1:]:
            whole = _joined(replay, parts)
            if max(one.saved for one in parts) < policy.MAX_ALONE_SHARE * whole.saved:
                return [whole, *(one for one in alone if not any(one is part for part in parts))]
    return alone


def all_changes(savings: Iterable[Saving]) -> list[Change]:
    return [change for saving in savings for change in saving.changes]


def _most_at_once(changes: Sequence[Change]) -> int:
    """It orders the candidates, without a pass over every moment."""
    steps = sorted(step for _, start, end, size in disjoint(changes) for step in ((start, size), (end, -size)))
    level = most = 0
    for _, size in steps:
        level += size
        most = max(most, level)
    return most


def _needed(replay: Replay, savings: Sequence[Saving]) -> list[Saving]:
    """Without those that add next to nothing to the others. The smallest are tried first."""
    kept = list(savings)
    goal = replay.saving(all_changes(kept)) - policy.MIN_EDIT_SHARE * replay.peak if kept[1:] else 0
    for one in reversed(savings) if savings[1:] else ():
        rest = [other for other in kept if other is not one]
        if replay.saving(all_changes(rest)) >= goal:
            kept = rest
    return kept


def _joined(replay: Replay, savings: Sequence[Saving]) -> Saving:
    parts = sorted(savings, key=lambda one: -replay.held(one.changes))
    changes = tuple(all_changes(parts))
    return replace(
        parts[0],
        edits=tuple(dict.fromkeys(edit for one in parts for edit in one.edits)),
        places=tuple(dict.fromkeys(place for one in parts for place in one.places)),
        changes=changes,
        sure=all(one.sure for one in parts),
        saved=replay.saving(changes),
        held=replay.held(changes),
    )
