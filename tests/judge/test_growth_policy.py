"""The rules of docs/verdicts.md for piles, trials and what the source says, on series of byte counts."""

from dataclasses import replace
from itertools import accumulate

import pytest

from letgo._judge.policy import Policy
from letgo._judge.rules import is_certain, judge
from letgo._model import facts
from letgo._model.judgement import Excuse
from letgo._model.observation import Cut, Observation
from letgo._model.series import Series, Trend
from letgo._model.units import GIB, KIB, MIB
from letgo._model.use import Use
from letgo._observe.heap.resident import is_host_rise
from letgo._observe.trend import trend_of
from letgo._session.budget import TimeBudget
from letgo._session.job.clock_schedule import ClockSchedule
from letgo._session.job.schedule import ScheduleHints
from letgo._session.job.stairs import Stairs

JOB = Policy(collector_on=True, whole_job=True)
TENSORS, ARRAYS = facts.Buffers(frozenset({"torch"})), facts.Buffers(frozenset({"numpy"}))
AFTER_TRAINING, BETWEEN_EPOCHS = facts.BetweenSteps(30, False, True), facts.BetweenSteps(30, True, True)
UNEVEN = 1, 13, 25, 31
NO_BACKWARD = Use("later", never_backward=True)


def pile(size, *known, ticks=(10, 20, 40, 80)):
    """It doubles from one capture by time to the next."""
    series = Series(ticks, (size // 8, size // 4, size // 2, size), counted=False)
    return Observation(
        "1:0", "cpu", size, "root", series, trend_of(series), Cut(()), facts=(facts.Sampled(size), *known)
    )


def gathered(size, *known):
    trend = Trend("lasting", 0, counted=False)
    return Observation("1:0", "cpu", size, "root", None, trend, Cut(()), facts=(facts.Gathered(), *known))


def stairs(gain, *known, entries=1, arrays=6, by_trial=True):
    known = facts.Stairs(gain, 5000, by_trial), facts.ObjectsGained(arrays=arrays, entries=entries), *known
    series = Series((0, 1, 2, 3), (0, gain, 2 * gain, 3 * gain), counted=False)
    return Observation("1:0", "cpu", 3 * gain, "root", series, Trend("lasting", gain // 5000), Cut(()), facts=known)


def by_steps(entries, *known, ticks=(25, 50, 75, 100)):
    series = Series(ticks, (4 * MIB, 8 * MIB, 12 * MIB, 16 * MIB))
    known = facts.ObjectsGained(entries=entries), *known
    return Observation("1:0", "cpu", 16 * MIB, "root", series, trend_of(series), Cut(()), facts=known)


ROWS = {
    "a service's log": (pile(8 * MIB, Use("never")), None),
    "a leak beside malloc's holes": (by_steps(25, facts.ResidentRise("rest", MIB, (MIB / 4,) * 3), ticks=UNEVEN), None),
    "a record beside them": (
        by_steps(25, facts.ResidentRise("rest", MIB, (64,) * 3), ticks=UNEVEN),
        Excuse.HEAP_SETTLING,
    ),
    "two snapshots an epoch": (stairs(4 * MIB, Use("later"), entries=2, by_trial=False), Excuse.IN_USE),
    "a cache with no bound": (pile(GIB, Use("unknown")), None),
    "a cache that fills": (pile(GIB, Use("unknown"), ticks=(10, 20, 100, 900)), Excuse.SLOWING),
    "a log that slows down": (pile(16 * MIB, Use("never"), ticks=(10, 20, 100, 900)), None),
    "a chain of hooks": (pile(GIB, Use("runs")), None),
    "loaded and read": (pile(GIB, Use("later")), Excuse.IN_USE),
    "a library's result": (pile(GIB, Use("result"), TENSORS), Excuse.IN_USE),
    "a list being built": (pile(GIB, facts.UnderConstruction()), Excuse.IN_USE),
    "keys and values": (pile(GIB, facts.Lengthens()), Excuse.IN_USE),
    "graphs of an evaluation": (pile(32 * MIB, BETWEEN_EPOCHS, NO_BACKWARD, facts.ThroughNative()), None),
    "few of them": (pile(31 * MIB, BETWEEN_EPOCHS, NO_BACKWARD, facts.ThroughNative()), Excuse.IN_USE),
    "graphs of a rollout": (pile(GIB, BETWEEN_EPOCHS, Use("later"), facts.ThroughNative()), Excuse.IN_USE),
    "slices of large outputs": (pile(GIB, Use("later"), facts.MostlyOutOfView()), None),
    "logits for an argmax": (pile(257 * MIB, BETWEEN_EPOCHS, Use("labels")), None),
    "a few logits": (pile(256 * MIB, BETWEEN_EPOCHS, Use("labels")), Excuse.IN_USE),
    "embeddings for an index": (pile(GIB, AFTER_TRAINING, Use("later"), TENSORS), Excuse.IN_USE),
    "a library's logits": (pile(GIB, AFTER_TRAINING, Use("result"), TENSORS), None),
    "a library's table": (pile(GIB, AFTER_TRAINING, Use("result"), ARRAYS), Excuse.IN_USE),
    "one capture, never read": (gathered(32 * MIB, Use("never")), None),
    "one capture, use unknown": (gathered(GIB), Excuse.IN_USE),
    "a sweep's models": (stairs(4 * MIB, Use("picks")), None),
    "a library's models": (stairs(4 * MIB), None),
    "a library's ever larger batch": (stairs(4 * MIB, facts.Renewed("inputs")), Excuse.IN_USE),
    "one tensor of all trials' outputs": (stairs(4 * MIB, facts.Renewed("outputs"), Use("never")), None),
    "an ensemble": (stairs(4 * MIB, Use("later")), Excuse.IN_USE),
    "each trial's curves": (stairs(MIB, arrays=5000), Excuse.RECORD),
    "weights to average": (stairs(4 * MIB, Use("later"), by_trial=False), Excuse.IN_USE),
    "outputs never cleared": (stairs(4 * MIB, Use("later"), entries=40, by_trial=False), None),
    "weights to average, by steps": (by_steps(1, Use("later")), Excuse.IN_USE),
    "each step's output, read at the end": (by_steps(25, Use("later")), None),
}


@pytest.mark.parametrize(("seen", "excuse"), ROWS.values(), ids=ROWS)
def test_growth(seen, excuse):
    judgement = judge(seen, JOB)
    assert (judgement.kind, judgement.excuse) == ("growth", excuse)


@pytest.mark.parametrize("reason", [facts.Bounded(4), facts.Trimmed(), facts.Replaced(), facts.ModelState()])
def test_what_will_level_off_is_retained(reason):
    judgement = judge(by_steps(25, Use("never"), reason), JOB)
    assert (judgement.kind, judgement.severity) == ("retained", "note")


def test_only_a_wasted_pile_needs_no_more_evidence():
    short = replace(JOB, too_short=True)
    wasted, cache = pile(GIB, Use("never")), pile(GIB, Use("unknown"))
    assert [(is_certain(seen), judge(seen, short).excuse) for seen in (wasted, cache)] == [
        (True, None),
        (False, Excuse.TOO_SHORT),
    ]


def captured_at(levels):
    schedule, taken = ClockSchedule(TimeBudget(60), None, {}), []
    for tick, level in enumerate(levels, 1):
        schedule.note(tick, {"cpu": level})
        if schedule.is_due(tick):
            schedule.taken(tick, {"cpu": level}, ScheduleHints())
            taken.append(level)
    return taken


@pytest.mark.parametrize("ticks", [30, 300, 3000])
def test_a_pile_gets_its_four_captures_however_fast_it_grows(ticks):
    assert 4 <= len(captured_at(range(0, 200 * MIB, 200 * MIB // ticks))) <= 8


def test_loading_a_model_prompts_one_capture_and_no_series():
    assert captured_at([0] * 20 + [GIB] * 20 + [2 * GIB] * 200) == [GIB, 2 * GIB]


def stairs_of(levels, trials):
    found, readings = Stairs(), []
    for step, (level, trial) in enumerate(zip(levels, trials, strict=True), 1):
        readings.append((step, level))
        if found.is_due(step, trial, {"cpu": readings}):
            found.add(step, step)
    return found.times(len(levels))


def test_each_trial_and_each_jump_gets_one_capture():
    assert stairs_of([0] * 120, [1 + step // 30 for step in range(120)]) == (31, 61, 91)
    jumps = [step // 30 * 8 * MIB for step in range(150)]
    assert [step // 30 for step in stairs_of(jumps, [1] * 150)] == [1, 2, 3, 4]
    assert stairs_of([*jumps, *jumps[-1:] * 100], [1] * 250) == ()  # they have stopped
    assert stairs_of([step * 64 * KIB for step in range(150)], [1] * 150) == ()


@pytest.mark.parametrize(("middle", "rises"), [(16 * 100 << 10, True), (0, False)])
def test_a_short_interval_at_the_same_rate_does_not_hide_a_leak_in_malloc(middle, rises):
    steps, sizes = (1000, 1340, 1356, 1696), accumulate((0, 340 * 100 << 10, middle, 340 * 100 << 10))
    assert is_host_rise(Series(steps, tuple(sizes))) == rises
