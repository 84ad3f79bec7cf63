"""Sets kinds and severities. An observation is an error unless a rule here gives it an excuse. Peaks are in peak.py."""

from collections.abc import Sequence
from dataclasses import replace
from itertools import pairwise
from statistics import median_low

from letgo._judge import policy as limit
from letgo._judge.oom import kill_cause, oom_cause
from letgo._judge.policy import Policy
from letgo._model import facts
from letgo._model.host import MALLOC_FREE
from letgo._model.judgement import Excuse, Judged, Judgement
from letgo._model.observation import Observation
from letgo._model.report import Finding, Kind
from letgo._model.suppression import Suppressions
from letgo._model.use import Use


def judge(seen: Observation, policy: Policy) -> Judgement:
    if failure := seen.fact(facts.FailedRequest):
        return Judgement("oom", Excuse.HANDLED if failure.handled else None, oom_cause(failure.shortage))
    if killed := seen.fact(facts.KilledByKernel):
        return Judgement("oom", None, kill_cause(killed))
    kind = kind_of(seen)
    if seen.has(facts.FilledDevice):  # it needs no more evidence, and no size is small enough
        return Judgement(kind)
    if seen.has(facts.Target):
        return Judgement(kind, Excuse.ASKED)
    if policy.allowance is not None and (total := seen.fact(facts.DeviceRate)) and total.rate <= policy.allowance:
        return Judgement(kind, Excuse.ALLOWED, threshold=policy.allowance)
    if seen.has(facts.CopiedOnWrite):
        return Judgement(kind, Excuse.SMALL if seen.bytes_held < limit.MAX_COPY_BYTES else None)
    if kind == "cycle":
        return Judgement(kind, _cycle_excuse(seen, policy))
    if kind in ("fragmentation", "graph_pool"):
        return Judgement(kind, Excuse.RESERVED)
    if kind == "late_free":
        return Judgement(kind, Excuse.COLLECTED if _is_slight_garbage(seen) else None)
    if kind == "retained":
        return Judgement(kind, None if policy.strict else _retained_excuse(seen, policy))
    if _is_record(seen, policy):
        return Judgement(kind, Excuse.RECORD, threshold=_max_record_rate(seen))
    return Judgement(kind, _growth_excuse(seen, policy))


def kind_of(seen: Observation) -> Kind:
    if seen.holder == "cycle":
        return "cycle"
    if seen.has(facts.PinnedSegments, facts.GraphPools):
        return "graph_pool" if seen.has(facts.GraphPools) else "fragmentation"
    if seen.grows and seen.has(facts.FreedInBursts):
        return "late_free"
    if seen.holder == "unknown" and (seen.grows or seen.has(facts.Target)):
        return "unknown_holder"
    return "growth" if seen.grows else "retained"


def _cycle_excuse(seen: Observation, policy: Policy) -> Excuse | None:
    """Garbage cannot be part of a pattern with a period, so a short run settles it."""
    if seen.has(facts.KeptByShell):
        return Excuse.SHELL
    if policy.strict:
        return None
    if not seen.grows:
        # In a running program nothing tells a lasting cycle from the remains of start-up.
        running = policy.collector_on or seen.has(facts.Sampled)
        tests = seen.fact(facts.LeftByTests)  # each worker of a suite has its own start-up
        small = (tests.most if tests else seen.bytes_held) < limit.MIN_CYCLE_BYTES
        small |= seen.has(facts.PlainObjects) and seen.bytes_held < limit.MIN_LIBRARY_OBJECT_BYTES
        return Excuse.ONE_OFF if running or small or _is_left_by_import(seen) else None
    if policy.collector_on and seen.series is None:  # like loops in one capture: the layers of a dropped model
        return Excuse.ONE_OFF
    amount = _gross_rate(seen) or seen.bytes_held
    if seen.has(facts.PlainObjects) and seen.freed_by_gc and policy.collector_on:
        return Excuse.COLLECTED if seen.bytes_held < limit.MAX_RECORD_BYTES else None
    if seen.has(facts.PlainObjects) and seen.freed_by_gc and not policy.whole_job:
        return Excuse.SMALL if amount < limit.MIN_OBJECT_CYCLE_RATE else None
    if _is_noise(seen, amount):
        return Excuse.SMALL
    if not (policy.collector_on and seen.freed_by_gc):
        return None
    # The collector hides part of it, and start-up may leave a little twice: it must be large, or in most intervals.
    rates = seen.series.rates if seen.series and seen.series.counted and not policy.too_short else []
    shown = seen.bytes_held >= limit.MIN_CYCLE_BYTES or median_low(rates or [0]) > limit.MAX_RECORD_RATE
    return None if shown and amount > limit.MAX_RECORD_RATE else Excuse.COLLECTED


def _is_noise(seen: Observation, amount: int) -> bool:
    buffers = None if seen.has(facts.NativeShare) else seen.fact(facts.Buffers)
    return buffers is not None and amount < limit.noise_rate(buffers.libraries)


def _is_slight_garbage(seen: Observation) -> bool:
    """Whether memory that waits to be freed is too little to matter, as a pile and for each step."""
    return seen.bytes_held < limit.MIN_CYCLE_BYTES and seen.trend.rate <= _max_record_rate(seen)


def _is_left_by_import(seen: Observation) -> bool:
    """Such a cycle pins whatever its callers hold, so its size says nothing about the program."""
    leak = seen.fact(facts.KnownLeak)
    return leak is not None and leak.on_import


def _retained_excuse(seen: Observation, policy: Policy) -> Excuse:
    if warm_up := seen.fact(facts.GpuWarmUp):  # a program may meet new shapes for ever, but not streams or kernels
        return Excuse.NOT_GROWING if warm_up.novelty == "shapes" else Excuse.WARMING_UP
    if seen.trend.state != "unsettled" or seen.has(facts.Bounded, facts.LibraryCache) or _is_record(seen, policy):
        return Excuse.NOT_GROWING
    return Excuse.UNSTEADY


def _is_record(seen: Observation, policy: Policy) -> bool:
    """Nobody means to keep an autograd graph or native memory, however small."""
    if seen.has(facts.PlainObjects) and _has_outgrown_record(seen):
        return False
    arrays = seen.holder == "root" or seen.has(facts.KeptBlocks, facts.PlainObjects)
    plain = arrays and not seen.has(facts.ThroughNative, facts.NativeShare, facts.ArrayOverhead)
    if stairs := seen.fact(facts.Stairs):  # long trials spread even a model thinly over their steps
        gained = seen.fact(facts.ObjectsGained)
        return plain and stairs.gain <= limit.MAX_RECORD_RATE * (gained.arrays if gained else 0)
    return (
        plain
        and policy.allowance is None
        and not seen.has(facts.Gathered)
        and _gross_rate(seen) <= _max_record_rate(seen)
    )


def _gained(seen: Observation) -> int:
    return sum(seen.series.gains) if seen.series else seen.bytes_held


def _has_outgrown_record(seen: Observation) -> bool:
    """A server's few hundred bytes for each request fill the host in the end."""
    is_fast = _gross_rate(seen) > limit.MAX_RECORD_RATE
    return _gained(seen) >= (limit.MAX_OBJECT_RECORD_BYTES if is_fast else limit.MAX_RECORD_BYTES)


def _max_record_rate(seen: Observation) -> int:
    if seen.has(facts.PlainObjects):
        return limit.MAX_OBJECT_RECORD_RATE
    kept = seen.fact(facts.KeptBlocks)
    return limit.MAX_SCALAR_BLOCK_RATE if kept and kept.scalars else limit.MAX_RECORD_RATE


def _growth_excuse(seen: Observation, policy: Policy) -> Excuse | None:
    use = seen.fact(Use) or Use()
    if is_certain(seen):
        return None
    if policy.whole_job and use.reads in ("later", "runs") and _is_added_by_round(seen):
        return Excuse.IN_USE
    if seen.has(facts.Stairs):  # each trial may have a larger batch, wherever a library keeps it
        return Excuse.IN_USE if seen.has(facts.Renewed) and use.reads in ("unknown", "result") else None
    if seen.has(facts.Gathered) or (seen.has(facts.Sampled) and _is_in_use(seen, use)):
        return Excuse.IN_USE
    if policy.too_short:
        return Excuse.TOO_SHORT
    if tests := seen.fact(facts.LeftByTests):
        if tests.count <= limit.LONGEST_PERIOD and seen.bytes_held < limit.MIN_FEW_TESTS_BYTES:
            return Excuse.FEW_TESTS
        return Excuse.SMALL if _is_noise(seen, seen.trend.rate) else None
    is_open_ended = policy.whole_job or not seen.trend.counted
    is_young = _gained(seen) < limit.MIN_JOB_OBJECT_BYTES and seen.bytes_held < limit.MAX_RECORD_BYTES
    if seen.has(facts.PlainObjects) and is_open_ended and is_young:
        return Excuse.WARMING_UP
    if not policy.whole_job:
        return None
    if (emptied := seen.fact(facts.EmptiedBefore)) and seen.bytes_held <= emptied.size * limit.MAX_REFILL_RATIO:
        return Excuse.EMPTIED_BEFORE
    if seen.cut is None and seen.device != "cpu" and seen.bytes_held < limit.MIN_JOB_NATIVE_BYTES:
        return Excuse.WARMING_UP
    if seen.has(facts.Sampled) and not _has_raised_low_water(seen):
        return Excuse.LOW_WATER_LEVEL
    rise, rates = seen.fact(facts.ResidentRise), seen.series.rates if seen.series and seen.cut else []
    if rise or seen.has(facts.InChildren):
        if _has_outlasted_warm_up(seen):
            return None
        if not rise or min(rise.own_rates, default=0) <= _max_record_rate(seen):
            return Excuse.HEAP_SETTLING
        rates = list(rise.own_rates)  # the holder is judged by itself
    if seen.has(facts.Sampled):
        return Excuse.SLOWING if use.reads != "never" and _is_slowing(seen) else None
    if rates and max(rates) > limit.MAX_EVEN_RATIO * min(rates) and not seen.has(facts.GrewBefore):
        return Excuse.UNEVEN
    return None


def _has_raised_low_water(seen: Observation) -> bool:
    sampled, gained = seen.fact(facts.Sampled), sum(seen.series.gains) if seen.series else seen.bytes_held
    low_water_rise = sampled.low_water_rise if sampled else 0
    return gained >= limit.MIN_SAMPLED_BYTES and low_water_rise >= gained * limit.MIN_LOW_WATER_SHARE


def _is_added_by_round(seen: Observation) -> bool:
    """As an ensemble's members or an epoch's weights are. A list that nobody empties gains an entry for each batch."""
    gained, stairs = seen.fact(facts.ObjectsGained), seen.fact(facts.Stairs)
    if not gained or not seen.series or seen.has(facts.Sampled, facts.ThroughNative):
        return False
    if stairs:
        return stairs.by_trial or 0 < gained.entries < limit.MIN_PILE_ENTRIES
    return 0 < gained.entries * limit.LONGEST_PERIOD < seen.series.lengths[-1]


def _is_slowing(seen: Observation) -> bool:
    """Ticks measure the work only roughly, so the rate must fall in every interval."""
    rates = seen.series.rates if seen.series else []
    falls = len(rates) == limit.INTERVALS and all(after < before for before, after in pairwise(rates))
    return falls and rates[-1] < rates[0] * limit.MIN_SUSTAINED_SHARE ** (limit.INTERVALS - 1)


def _is_in_use(seen: Observation, use: Use) -> bool:
    """Of a pile that is not wasted. If steps resume, their own captures judge what is left of it."""
    between = seen.fact(facts.BetweenSteps)
    is_small = between is not None and (between.resumed or seen.bytes_held < limit.MIN_PILE_BYTES)
    is_read = use.reads in ("labels", "picks", "later", "result") and not seen.has(facts.InServer)
    is_read |= seen.has(facts.UnderConstruction)
    return is_small or is_read or (seen.has(facts.Lengthens) and use.reads != "never")


def is_wasted(seen: Observation) -> bool:
    """Whether most of a pile is of no use: nothing reads it, or it is a graph or a view's buffer that came along."""
    use = seen.fact(Use) or Use()
    needless = seen.has(facts.MostlyOutOfView) or (seen.has(facts.ThroughNative) and use.never_backward)
    if use.reads == "labels" and seen.bytes_held > limit.MAX_GATHERED_BYTES:
        return True
    return seen.bytes_held >= limit.MIN_PILE_BYTES and (use.reads == "never" or needless)


def is_certain(seen: Observation) -> bool:
    """Whether a pile is a leak even if it stops growing or goes: with more input, it would have filled the device."""
    if not seen.grows or not (seen.has(facts.Gathered) or _has_raised_low_water(seen)):
        return False
    return is_wasted(seen) or _is_oversized(seen)


def _is_oversized(seen: Observation) -> bool:
    """Whether a library piles a trained model's outputs up on its device, in a size that only whole logits have."""
    between, buffers = seen.fact(facts.BetweenSteps), seen.fact(facts.Buffers)
    if not between or between.resumed or not between.on_working_device or seen.has(facts.Gathered, facts.Lengthens):
        return False
    are_tensors = buffers is not None and not limit.noise_rate(buffers.libraries)  # loading gives arrays and bytes
    is_read = (seen.fact(Use) or Use()).reads in ("picks", "later")
    return are_tensors and not is_read and seen.bytes_held > limit.MAX_GATHERED_BYTES


def _has_outlasted_warm_up(seen: Observation) -> bool:
    """A healthy process's size rises too, but in jumps and ever more slowly."""
    assert seen.series
    rates, rise = seen.series.rates, seen.fact(facts.ResidentRise)
    if rise and rise.line != MALLOC_FREE and max(rates) <= limit.MAX_EVEN_RATIO * min(rates):
        return True
    is_long = sum(seen.series.lengths) >= limit.MIN_HEAP_STEPS
    return is_long and seen.has(facts.GrewBefore) and rates[-1] >= limit.MIN_SUSTAINED_SHARE * max(rates)


def _gross_rate(seen: Observation) -> int:
    control = seen.fact(facts.OverControl)
    return seen.trend.rate + (control.rate if control else 0)


def is_leaking(judged: Judged) -> bool:
    """Whether a job should keep watching it: it is a leak, or would be one with more evidence."""
    seen = judged.seen
    if not seen.grows or judged.is_error:
        return seen.grows
    if judged.judgement.excuse == Excuse.IN_USE:
        return False
    if seen.holder == "cycle":
        return seen.bytes_held >= limit.MIN_CYCLE_BYTES
    if seen.cut is None:
        return seen.bytes_held >= limit.MIN_JOB_NATIVE_BYTES
    if seen.has(facts.PlainObjects):
        return judged.judgement.excuse != Excuse.RECORD or _gained(seen) >= limit.MIN_JOB_OBJECT_BYTES
    rate = seen.bytes_per_call or seen.trend.rate // limit.LONGEST_PERIOD
    return rate > (0 if seen.has(facts.ThroughNative) else limit.MAX_RECORD_RATE)


def is_worth_reporting(judged: Judged) -> bool:
    """Whether a job's report lists it. Every job has some garbage and some unsteady rises."""
    seen = judged.seen
    if judged.is_error or is_leaking(judged):
        return True
    if seen.holder == "cycle":
        return seen.bytes_held >= limit.MIN_NOTED_CYCLE_BYTES
    if seen.has(facts.Replaced, facts.ModelState):
        return False
    if seen.has(facts.PlainObjects) and _gained(seen) < limit.MIN_OBJECT_BYTES:
        return False
    return seen.cut is not None and (seen.trend.lasting or seen.has(facts.Bounded))


def is_listed_for_snapshot(judged: Judged, failures: Sequence[Judged]) -> bool:
    """Whether a snapshot's report lists it. Every history has small caches, and every reserve has gaps."""
    seen = judged.seen
    if pinned := seen.fact(facts.PinnedSegments):
        large = seen.bytes_held >= max(limit.MIN_PINNED_BYTES, limit.MIN_PINNED_SHARE * pinned.reserved)
        return large or any(judgement.cause == "fragmentation" for _, judgement in failures)
    if change := seen.fact(facts.BlockCounts):
        return change.gain >= limit.MIN_LISTED_BYTES
    return (
        judged.judgement.excuse in (None, Excuse.RECORD, Excuse.RESERVED) or seen.bytes_held >= limit.MIN_LISTED_BYTES
    )


# A process stores its finished report. These two rules apply what is learnt only afterwards.


def after_suppression(finding: Finding, suppressions: Suppressions) -> Finding:
    return replace(finding, severity="note") if suppressions.covers(finding) else finding


def after_failed_command(finding: Finding) -> Finding:
    """Launchers catch a worker's exception and exit, so an OOM that no step followed was not handled."""
    return replace(finding, severity="error") if finding.kind == "oom" else finding
