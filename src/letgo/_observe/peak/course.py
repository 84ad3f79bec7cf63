"""Samples the step around the peak, by holder, for the picture."""

from bisect import bisect_left
from collections import Counter, defaultdict
from collections.abc import Iterable, Sequence
from itertools import accumulate

from letgo._model.waste import Change, Claim, Course
from letgo._observe.peak.holders import Holders
from letgo._observe.peak.replay import disjoint
from letgo._observe.peak.scene import Scene

_POINTS, _BANDS = 300, 9
_ORDER = ("parameters", "optimizer", "other", "unknown", "gradients", "activations", "temporaries")


def trace_course(scene: Scene, holders: Holders, changes: Iterable[Change]) -> Course:
    replay, changes = scene.replay, disjoint(changes)
    start, end = _step_around_peak(scene)
    width = -(-(end - start) // _POINTS)
    moments = [max(range(at, min(at + width, end)), key=replay.levels.__getitem__) for at in range(start, end, width)]
    top = (replay.top - start) // width
    spans, wasted = defaultdict(list), defaultdict(list)
    for number, (born, died) in enumerate(zip(replay.starts, replay.ends, strict=True)):
        if born < end and died > start:
            spans[holders.claim(number)].append((born, died, scene.buffers[number].size))
    for number, *span in changes:
        if span[0] < end and span[1] > start and span[2] > 0:
            wasted[holders.claim(number)].append(tuple(span))
    sizes = {claim: _sample(found, moments) for claim, found in spans.items()}
    weights = Counter({claim: values[top] + max(values) for claim, values in sizes.items() if any(values)})
    shown = sorted((claim for claim, _ in weights.most_common(_BANDS)), key=lambda claim: _ORDER.index(claim.category))
    bands: dict[Claim | None, list[Claim]] = {claim: [claim] for claim in shown}
    if rest := [claim for claim in weights if claim not in bands]:
        bands[None] = rest
    after = replay.levels_after(changes)
    return Course(
        positions=tuple(moment - start for moment in moments),
        claims=tuple(bands),
        sizes=tuple(_sample([s for claim in band for s in spans[claim]], moments) for band in bands.values()),
        wasted=tuple(_sample([s for claim in band for s in wasted[claim]], moments) for band in bands.values()),
        after=tuple(after[moment] for moment in moments),
        places=tuple(scene.places.best_frame(scene.sites[moment]) for moment in moments),
        top=top,
    )


def _step_around_peak(scene: Scene) -> tuple[int, int]:
    """The peak's step; and of that, no more than lies between the times that its site comes round."""
    replay = scene.replay
    step, steps = replay.births[replay.top].step, [birth.step for birth in replay.births]
    start, end = bisect_left(steps, step), bisect_left(steps, step + 1)
    again = replay.recurrences
    earlier, later = [at for at in again if at < replay.top], [at for at in again if at > replay.top]
    return max([start, *earlier[-2:-1]]), min([end, *later[1:2]])


def _sample(spans: Sequence[Sequence[int]], moments: Sequence[int]) -> tuple[int, ...]:
    steps = [0] * (len(moments) + 1)
    for start, end, size in spans:
        steps[bisect_left(moments, start)] += size
        steps[bisect_left(moments, end)] -= size
    return tuple(accumulate(steps[:-1]))
