"""The sentences under a finding's path: one for each fact that is worth saying, and one for the excuse."""

from collections.abc import Iterator

from letgo._model import facts
from letgo._model.graph import VIEW
from letgo._model.judgement import Excuse, Judgement
from letgo._model.observation import Cut, Fact, Observation, Uncollectable
from letgo._model.series import Trend
from letgo._model.units import format_bytes
from letgo._model.use import Use
from letgo._render.findings.holders import holder_phrase, keeper_at
from letgo._render.findings.host import host_detail
from letgo._render.findings.programs import stack_of
from letgo._render.wording import roughly

_MAX_SAME_LINE = 3
_WARM_UPS = {
    "streams": "cuBLAS keeps a workspace for each",
    "shapes": "libraries keep code and plans for each, up to a bound",
    "kernels": "CUDA loads the code of each on first use",
}


def details_of(seen: Observation, judgement: Judgement, unit: str) -> tuple[str, ...]:
    about_cut = _about_cut(seen, seen.cut) if seen.cut and not seen.has(facts.KeptByShell) else ()
    phrases = dict.fromkeys(holder_phrase(fact.other) for fact in seen.facts if isinstance(fact, facts.SameLine))
    others = [phrase for phrase in phrases if phrase != holder_phrase(seen)][:_MAX_SAME_LINE]
    sentences = (
        *about_cut,
        _excuse(seen, judgement, unit),
        *(_fact(fact, seen, unit) for fact in seen.facts),
        *(f"The bytes include more from the same line, {phrase}." for phrase in others),
    )
    return tuple(filter(None, sentences))


def _about_cut(seen: Observation, cut: Cut) -> Iterator[str]:
    if seen.fact(Uncollectable) == Uncollectable("frozen"):
        yield "Break the loop before the object is dropped: after `gc.freeze()` no collection frees it."
    if target := seen.fact(facts.Target):
        if seen.holder == "unknown" and not cut.path:
            yield "A statement that is still running, such as a `for` over the object, holds it in the same unseen way."
        yield from (f"Its buffer is also kept by {keeper_at(alias)}." for alias in target.aliases)
    if target or seen.holder == "cycle":
        return
    view = next((reference.holder for reference in cut.path if reference.holder.flags & VIEW), None)
    if view and cut.path[-1].target.label.role == "buffer":
        yield f"A view of {format_bytes(view.size)} keeps a buffer of {format_bytes(cut.path[-1].target.size)}."
    if seen.fact(facts.Buffers) == facts.NODES:
        yield "The bytes are an estimate of what the autograd nodes take on the host."
    if seen.has(facts.HeldOtherwise):
        yield "The cut alone does not free it all: a cycle, or another holder, keeps the same objects."
    if seen.series and seen.trend.state == "unsettled" and not seen.has(facts.Bounded):
        yield f"It rose by {format_bytes(seen.series.gains[-1])} between the last two captures, but not steadily."


def _excuse(seen: Observation, judgement: Judgement, unit: str) -> str:
    size = format_bytes(judgement.threshold)
    match judgement.excuse:
        case Excuse.RECORD:
            return f"Up to {size} per {unit} is taken for a record of results."
        case Excuse.ALLOWED:
            return f"It is within the allowance of {size} per {unit}."
        case Excuse.EMPTIED_BEFORE if emptied := seen.fact(facts.EmptiedBefore):
            return f"It has been emptied or has levelled off before, at up to {format_bytes(emptied.size)}."
        case Excuse.WARMING_UP if seen.grows:
            return "That is too little to tell from a library that is still warming up."
        case Excuse.LOW_WATER_LEVEL:
            return "The captures fell at arbitrary moments, and the allocator's low-water mark did not rise with them."
        case Excuse.FEW_TESTS:
            return "That is too little, from too few tests, to tell from a cache that is filling up."
        case Excuse.IN_USE if not seen.has(facts.UnderConstruction):
            return "The program goes on to use it."
        case Excuse.SLOWING:
            return "It rose ever more slowly, as a cache does that is filling up."
        case Excuse.HEAP_SETTLING:
            return "It has not risen evenly for long enough to tell it from a heap that is still settling."
        case Excuse.UNEVEN:
            return "It rose unevenly, as batches of different sizes do by chance."
    return ""


def _fact(fact: Fact, seen: Observation, unit: str) -> str:
    match fact:
        case facts.Bounded(ratio):
            return f"The container is bounded: it will level off at {format_bytes(seen.bytes_held * ratio)}."
        case facts.Trimmed():
            return "The program trims the container at a limit, so it will level off."
        case facts.UnderConstruction():
            return "It is the working memory of one call, or the result that the call is building."
        case facts.Replaced():
            return "Each value replaces the one before, and is larger. Nothing piles up."
        case facts.ModelState():
            return "It is the model's own state, which grows only as far as the model does."
        case facts.BetweenSteps(step, resumed):
            return f"It piled up after step {step:,}, {'before the next' if resumed else 'which was the last'}."
        case facts.Stairs(gain, steps):
            return f"It rises by about {format_bytes(gain)} at a time, once in {roughly(steps)}."
        case Use(reads="never") if seen.grows and not seen.trend.counted:
            return "The program adds to it, and no line reads what it has gathered."
        case Use(reads="labels") if seen.grows and not seen.trend.counted:
            return "The program reads only its length or the best of each row, which each batch could give at once."
        case facts.PlainObjects() if not seen.has(facts.Target):
            return "The bytes are those of ordinary Python objects: strings, numbers, containers and instances."
        case facts.ChangedHands():
            return "It gains buffers that were there before, which others let go of. The total does not rise."
        case facts.NativeOrigin():
            return "".join(stack_of(fact))
        case facts.ResidentRise() | facts.InChildren():
            return host_detail(fact, seen, unit)
        case facts.InLoaderWorker(workers) if workers > 1:
            return f"The figures are those of one worker, and the loader has {workers:,}."
        case facts.CopiedOnWrite(whole):
            return (
                "Nothing is allocated. Reading a Python object writes its reference count, so a forked worker copies "
                f"each page that it reads, up to the whole {format_bytes(whole)}."
            )
        case facts.NativeShare() if not seen.has(facts.ResidentRise):
            return _native_share(fact, seen, unit)
        case facts.AlsoHolds(device, size, trend):
            rising = trend.state != "level"
            return f"It also keeps {_rate(trend, unit) if rising else format_bytes(size)} on {device}."
        case facts.ArrayOverhead(trend):
            return f"Apart from their data, so many arrays take {_rate(trend, unit)} of host memory."
        case facts.LibraryCache(description):
            return description
        case facts.GpuWarmUp(novelty):
            return (
                f"It rises by {_rate(seen.trend, unit)} while the GPU meets new {novelty}, and {_WARM_UPS[novelty]}. "
                "To rule out a leak, repeat one input."
            )
        case facts.KnownLeak(package, versions, remedy):
            return f"There is a known leak here in {package} {versions}. {remedy}"
        case facts.OverControl(rate):
            return f"This is the excess over the control, which leaves {format_bytes(rate)} per {unit}."
        case facts.Forecast(step, left):
            return f"At the rate of step {step:,}, {seen.device} would be out of memory in {roughly(left)}."
    return ""


def _native_share(share: facts.NativeShare, seen: Observation, unit: str) -> str:
    rate = _rate(share.trend, unit)
    if share.origin:
        amount = rate if share.trend.lasting and share.trend.counted else format_bytes(share.size)
        certainty = "" if share.certain else "probably "
        return f"{amount} on {share.device} is from {share.origin}, and {certainty}freed when these objects die."
    if share.device != seen.device:
        return f"It also keeps {rate} on {share.device}."
    if seen.has(facts.ThroughNative):
        return f"Of this, {rate} has no Python object, and is probably held the same way."
    return f"The allocator shows {rate} of native memory, which these objects probably free when they die."


def _rate(trend: Trend, unit: str) -> str:
    return f"{format_bytes(trend.rate)} per {unit if trend.counted else 'capture'}"
