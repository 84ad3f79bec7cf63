"""The verdict rules of docs/verdicts.md, on series of byte counts."""

import ast
import inspect
from dataclasses import replace
from itertools import accumulate

import pytest

from letgo._judge.evidence import doubts_about_calls, is_too_short
from letgo._judge.policy import Policy
from letgo._judge.rules import is_leaking, judge
from letgo._model import facts
from letgo._model.doubts import BudgetSpent, TooFewReadings
from letgo._model.judgement import Excuse, Judged
from letgo._model.observation import Cut, Observation, Uncollectable
from letgo._model.series import Series, Trend
from letgo._model.shortage import Shortage
from letgo._model.units import GIB, KIB, MIB
from letgo._observe.comparison import over_control, with_device_rates
from letgo._observe.ownership import credit
from letgo._observe.suite import over_tests
from letgo._observe.trend import low_water, trend_of, uncounted
from letgo._render.findings import describe

STEPS = (1, 6, 12, 19)
CHECK, JOB = Policy(), Policy(collector_on=True, whole_job=True)
JOB_WITHOUT_GC = replace(JOB, collector_on=False)


def held(sizes, *known, holder="root", device="cpu"):
    series = Series(STEPS, tuple(sizes))
    cut = None if any(isinstance(fact, facts.Unattributed) for fact in known) else Cut(())
    return Observation("1:0", device, sizes[-1], holder, series, trend_of(series), cut, facts=known)


def leak(rate, *known, **options):
    return held([rate * step for step in STEPS], *known, **options)


def cycle(rate, *known):
    return leak(rate, *known, holder="cycle")


def one_off(size, *known):
    return held([size] * len(STEPS), *known, holder="cycle")


@pytest.mark.parametrize(
    ("sizes", "trend"),
    [
        ((10, 60, 120, 190), Trend("lasting", 10)),
        ((0, 900, 960, 1030), Trend("lasting", 10)),  # warm-up is not in the rate
        ((10, 60, 120, 120), Trend("level")),
        ((10, 60, 20, 90), Trend("unsettled", 10)),
        ((10, 10, 10, 80), Trend("unsettled", 10)),
        ((0, 500, 1100, 1170), Trend("unsettled", 10)),  # a cache that is filling up
    ],
)
def test_trend(sizes, trend):
    assert trend_of(Series(STEPS, sizes)) == trend


@pytest.mark.parametrize("period", range(1, 17))
def test_no_pattern_with_a_period_of_up_to_16_lasts(period):
    for phase in range(period):
        assert not trend_of(Series(STEPS, tuple((step + phase) % period for step in STEPS))).lasting


def test_one_interval_or_a_rise_below_the_noise_does_not_last():
    assert trend_of(Series((1, 6), (0, MIB))).state == "unsettled"
    assert trend_of(Series(STEPS, (10, 60, 120, 190)), min_rate=11).state == "level"


def test_the_low_water_mark_shows_a_rise_under_noise_and_none_in_noise():
    noise = [1000 * (step % 3) for step in range(48)]
    assert trend_of(low_water([size + step for step, size in enumerate(noise)])).lasting
    assert not trend_of(low_water(noise)).lasting
    assert trend_of(uncounted([0, 100, 110, 111])).lasting  # the intervals' lengths are unknown


@pytest.mark.parametrize("policy", [CHECK, JOB, JOB_WITHOUT_GC], ids=["check", "job", "job without gc"])
@pytest.mark.parametrize(
    ("seen", "kind", "excuse"),
    [
        (leak(8 * KIB), "growth", None),
        (leak(4 * KIB + 1), "growth", None),
        (leak(4 * KIB), "growth", Excuse.RECORD),
        (leak(512, facts.ThroughNative()), "growth", None),
        (leak(4, facts.ArrayOverhead(Trend("lasting", 16 * KIB))), "growth", None),
        (leak(512, holder="unknown"), "unknown_holder", None),
        (leak(MIB, facts.Bounded(8)), "retained", Excuse.NOT_GROWING),
        (held([MIB] * 4), "retained", Excuse.NOT_GROWING),
        (held([0, 0, 0, GIB]), "retained", Excuse.UNSTEADY),
        (held([0, 0, 0, KIB]), "retained", Excuse.NOT_GROWING),
        (leak(MIB, facts.Unattributed("torch"), facts.GpuWarmUp("streams")), "retained", Excuse.WARMING_UP),
        (cycle(16 * KIB), "cycle", None),
        (cycle(MIB), "cycle", None),
        (replace(cycle(11 * KIB), series=Series(STEPS, (0, 80 * KIB, 80 * KIB, 192 * KIB))), "cycle", None),
        (cycle(64, Uncollectable("frozen")), "cycle", None),
        (cycle(64, facts.Buffers(frozenset({"numpy"}))), "cycle", Excuse.SMALL),
        (cycle(MIB, facts.KeptByShell()), "cycle", Excuse.SHELL),
        (one_off(MIB - 1), "cycle", Excuse.ONE_OFF),
        (one_off(GIB, facts.KnownLeak("a", "1", "", on_import=True)), "cycle", Excuse.ONE_OFF),
        (leak(KIB, facts.FilledDevice()), "growth", None),
    ],
)
def test_the_same_bytes_get_the_same_judgement(seen, kind, excuse, policy):
    judgement = judge(seen, policy)
    assert (judgement.kind, judgement.excuse) == (kind, excuse)
    assert judgement.severity == ("note" if excuse else "error")


@pytest.mark.parametrize(
    ("seen", "excuse"),
    [
        (one_off(MIB), Excuse.ONE_OFF),
        (one_off(MIB, facts.KnownLeak("a", "1", "")), Excuse.ONE_OFF),
        (cycle(4 * KIB), Excuse.COLLECTED),
        (replace(held([0, 0, 0, 200 * KIB], holder="cycle"), trend=Trend("lasting", 11 * KIB)), Excuse.COLLECTED),
    ],
)
def test_only_a_running_collector_excuses_these_cycles(seen, excuse):
    assert [judge(seen, policy).excuse for policy in (JOB, JOB_WITHOUT_GC, CHECK)] == [excuse, None, None]


UNEVEN = list(accumulate([0, 5 * MIB, 24 * MIB, 28 * MIB]))


@pytest.mark.parametrize(
    ("seen", "excuse"),
    [
        (leak(MIB, facts.EmptiedBefore(16 * MIB)), Excuse.EMPTIED_BEFORE),
        (leak(MIB, facts.EmptiedBefore(15 * MIB)), None),
        (held(UNEVEN), Excuse.UNEVEN),
        (held(UNEVEN, facts.GrewBefore()), None),
        (leak(MIB, facts.Sampled(MIB)), Excuse.LOW_WATER_LEVEL),
        (leak(MIB, facts.Sampled(18 * MIB)), None),
        (leak(64 * KIB, facts.Unattributed("torch"), holder="unknown", device="cuda:0"), Excuse.WARMING_UP),
        (leak(MIB, facts.Unattributed("torch"), holder="unknown", device="cuda:0"), None),
    ],
)
def test_a_job_waits_for_more_evidence(seen, excuse):
    judgement = judge(seen, JOB)
    assert (judgement.excuse, judgement.unsettled) == (excuse, excuse is not None)
    assert excuse is None or len(describe(seen, judgement, "step").details) == 1


def test_a_short_run_settles_cycles_and_records_but_not_growth():
    policy = Policy(too_short=True)
    small, garbage, growth = (Judged(seen, judge(seen, policy)) for seen in (leak(KIB), cycle(MIB), leak(MIB)))
    assert garbage.is_error and not growth.is_error
    assert is_leaking(growth) and not is_leaking(small)
    assert doubts_about_calls([small, garbage], policy, 3, "call") == []
    assert doubts_about_calls([growth], policy, 3, "call") == [BudgetSpent("call")]
    assert doubts_about_calls([growth], policy, 1, "call") == [TooFewReadings("call")]
    assert [is_too_short(steps) for steps in (STEPS, STEPS[1:], (1, 6, 12, 17))] == [False, True, True]


@pytest.mark.parametrize(
    ("example", "sizes", "processes", "kind", "excuse"),
    [
        (leak(1), [8 * KIB] * 17, 1, "growth", None),
        (leak(1), [8 * KIB] * 16, 1, "growth", Excuse.FEW_TESTS),
        (leak(1), [512 * KIB] * 3, 1, "growth", None),
        (leak(1), [GIB] * 2, 1, "retained", Excuse.NOT_GROWING),
        (leak(1), [GIB] * 4, 4, "retained", Excuse.NOT_GROWING),  # once in each worker
        (leak(1), [4 * KIB] * 600, 1, "growth", Excuse.RECORD),
        (leak(1, facts.ThroughNative()), [64] * 17, 1, "growth", None),
        (leak(1, facts.Buffers(frozenset({"str"}))), [8 * KIB] * 40, 1, "growth", Excuse.SMALL),
        (cycle(1), [64] * 2, 1, "cycle", None),
        (cycle(1), [MIB], 1, "cycle", None),
        (cycle(1), [MIB - 1] * 4, 4, "cycle", Excuse.ONE_OFF),
        (cycle(1, facts.KnownLeak("a", "1", "", on_import=True)), [GIB] * 4, 4, "cycle", Excuse.ONE_OFF),
    ],
)
def test_a_suites_tests_are_its_steps(example, sizes, processes, kind, excuse):
    seen = over_tests(example, sizes, processes, bounded=False)
    judgement = judge(seen, CHECK)
    assert (judgement.kind, judgement.excuse, seen.bytes_held) == (kind, excuse, sum(sizes))


def test_strict_makes_an_error_of_whatever_is_left():
    assert [judge(seen, Policy(strict=True)).severity for seen in (held([8] * 4), one_off(8))] == ["error"] * 2


@pytest.mark.parametrize(("allowance", "excuse"), [(2 * KIB, Excuse.ALLOWED), (2 * KIB - 1, None)])
def test_an_allowance_is_for_a_devices_total_and_replaces_the_record_rate(allowance, excuse):
    both = with_device_rates([leak(KIB), leak(KIB), leak(GIB, device="cuda:0")])[:2]
    assert [judge(seen, Policy(allowance=allowance)).excuse for seen in both] == [excuse] * 2


def test_a_small_excess_over_a_control_is_no_record():
    (excess,) = over_control([leak(10 * KIB)], [leak(8 * KIB)])
    assert (excess.bytes_per_call, judge(excess, CHECK).severity) == (2 * KIB, "error")
    assert not list(over_control([leak(MIB + KIB)], [leak(MIB)]))


def test_native_memory_moves_its_small_owner_to_its_device_and_makes_it_a_leak():
    owner = credit(leak(64), facts.NativeShare("cuda:0", 19 * MIB, Trend("lasting", MIB)))
    assert (owner.device, owner.bytes_held, owner.bytes_per_call) == ("cuda:0", 19 * MIB, MIB)
    assert judge(owner, CHECK).severity == "error"


def test_native_memory_in_a_short_run_is_no_pass():
    owner = credit(leak(64), facts.NativeShare("cpu", 19 * MIB, Trend("lasting", MIB)))
    assert judge(owner, Policy(too_short=True)).unsettled


@pytest.mark.parametrize(("handled", "severity"), [(True, "note"), (False, "error")])
def test_a_failed_request(handled, severity):
    failure = facts.FailedRequest(Shortage(GIB, 8 * GIB, 8 * GIB, 0, leaked=4 * GIB), handled)
    judgement = judge(Observation("1:0", "cuda:0", 8 * GIB, facts=(failure,)), JOB)
    assert (judgement.kind, judgement.cause, judgement.severity) == ("oom", "leak", severity)


def test_no_threshold_is_defined_twice():
    statements = ast.parse(inspect.getsource(inspect.getmodule(Policy))).body
    targets = (target for each in statements if isinstance(each, ast.Assign) for target in each.targets)
    names = [node.id for target in targets for node in ast.walk(target) if isinstance(node, ast.Name)]
    assert names and len(set(names)) == len(names)
