"""Reports built by hand, for the tests and the benchmark of the HTML page."""

import random
from dataclasses import replace

from letgo._model.exhibits import Band, Breakdown, Exhibits, RankTotal, SegmentMap, Share, Span, Timeline
from letgo._model.report import Account, Culprit, Finding, Hop, Limit, Process, Report
from letgo._model.units import GIB, MIB

CYCLE = Finding(
    "cycle",
    "error",
    "cuda:0",
    80 * MIB,
    "4.0 MiB per call on cuda:0, in a cycle that only gc.collect() frees",
    "1:00000000000000c1",
    bytes_per_call=4 * MIB,
    bytes_freed_by_cut=80 * MIB,
    freed_by_gc=True,
    culprits=(Culprit("job/jit.py", 12, "kernel", "observed", "frame = inspect.currentframe()"),),
    path=(
        Hop("frame of kernel()", "local `frame`", cut=True, location="job/jit.py:12", back_to="itself"),
        Hop("frame of kernel()", ".f_back"),
        Hop("frame of build()", "local `activations`", location="job/kernels.py:7"),
        Hop("Tensor float32[1048576] cuda:0"),
    ),
    fix="`del frame` in a finally block.",
)
GROWTH = Finding(
    "growth",
    "error",
    "cuda:0",
    40 * MIB,
    "2.0 MiB per step on cuda:0, kept by a list",
    "1:00000000000000c2",
    bytes_per_call=2 * MIB,
    unit="step",
    culprits=(Culprit("job/train.py", 31, "step", "inferred", 'self.history.append({"loss": loss})'),),
    path=(
        Hop("module train", "global `trainer`"),
        Hop("Trainer", ".history"),
        Hop("list", "[*]", cut=True),
        Hop("dict", '["loss"]', repeats=20),
        Hop("Tensor float32[524288] cuda:0", repeats=20),
    ),
    expression='trainer.history[*]["loss"]',
    details=("The list grew in each of 20 steps.",),
    fix="Keep `loss.item()`.",
)
NOTE = Finding(
    "retained", "note", "cuda:0", 8 * MIB, "8.0 MiB outlives the call and does not grow", "1:00000000000000c3"
)


def timeline(points=101, rank=0):
    """Steady weights, a leak of 1 MiB a step, and a spike at step 60."""
    steps = range(points)
    series = (
        Band("job/model.py:40", tuple((200 if step == 60 else 10 + step % 5) * MIB for step in steps)),
        Band("job/train.py:31", tuple(step * MIB for step in steps)),
        Band("job/model.py:9", (100 * MIB,) * points),
    )
    return Timeline("cuda:0", "step", tuple(map(float, steps)), series, rank)


def small():
    segments = (
        SegmentMap("cuda:0", 100 * MIB, (Span(100 * MIB, True, "job/model.py:9"),)),
        SegmentMap("cuda:0", 64 * MIB, (Span(4 * MIB, True, "job/train.py:31"), Span(60 * MIB, False))),
        SegmentMap("cuda:0", 20 * MIB, (Span(20 * MIB, False),), pool="(1, 0)"),
    )
    shares = (Share("job/model.py:40", 200 * MIB, 12), Share("job/model.py:9", 100 * MIB))
    return Report(
        (CYCLE, GROWTH, NOTE),
        {"cuda:0": Account(300 * MIB, 400 * MIB, {"tensors": 300 * MIB, "cached": 100 * MIB})},
        tuple(Process(rank, "node", 1, {"torch": "2.11.0"}) for rank in range(4)),
        (Limit("history_wrapped", "The history wrapped. Raise `max_entries`."),),
        "20 steps of train.py",
        Exhibits(
            (timeline(), timeline(11, rank=1)),
            segments,
            (Breakdown("At the peak", "cuda:0", shares),),
            tuple(RankTotal(rank, "cuda:0", (100 if rank else 300) * MIB, 400 * MIB) for rank in range(4)),
        ),
    )


def large(ranks=1024, findings=400, segments=5000, points=2000):
    """A big job in which rank 700 leaks. Ranks share their data, which keeps the sample quick to build."""
    rng = random.Random(0)
    labels = [f"job/layers/block_{number}.py:{number + 10}" for number in range(40)]
    series = tuple(
        Band(label, tuple((40 - n) * 30 * MIB + rng.randrange(MIB << n % 7) for _ in range(points)))
        for n, label in enumerate(labels)
    )
    maps = []
    for _ in range(segments):
        size = rng.choice([2, 2, 2, 20, 20, 128]) * MIB
        spans = tuple(Span(size // 8, rng.random() < 0.7, rng.choice(labels[: rng.choice([3, 40])])) for _ in range(8))
        maps.append(SegmentMap("cuda:0", size, spans))
    leaking = min(700, ranks - 1)
    return Report(
        tuple(
            replace(base, ranks=(leaking,), culprits=(replace(base.culprits[0], file=f"job/part_{number}.py"),))
            for number in range(findings)
            for base in [(CYCLE, GROWTH)[number % 2]]
        ),
        {f"cuda:{n}": Account(30 * GIB, 40 * GIB, {"tensors": 30 * GIB, "cached": 10 * GIB}) for n in range(8)},
        tuple(Process(rank, f"node{rank // 8}", rank, {"torch": "2.11.0"}) for rank in range(ranks)),
        subject=f"{ranks:,} ranks",
        exhibits=Exhibits(
            tuple(Timeline("cuda:0", "event", tuple(map(float, range(points))), series, r) for r in range(ranks)),
            tuple(replace(item, rank=rank) for rank in (0, leaking) for item in maps),
            tuple(Breakdown("At the peak", "cuda:0", tuple(Share(x, GIB) for x in labels), r) for r in range(ranks)),
            tuple(
                RankTotal(rank, "cuda:0", (70 if rank == leaking else 30) * GIB + rng.randrange(GIB), 76 * GIB)
                if rank == leaking
                else RankTotal(rank, "cuda:0", 30 * GIB + rng.randrange(GIB), 40 * GIB)
                for rank in range(ranks)
            ),
        ),
    )
