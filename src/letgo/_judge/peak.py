"""Which savings are worth telling and in what order, whether a peak is over its limit, and why a request failed."""

from collections.abc import Callable, Collection, Iterable, Sequence

from letgo._judge import policy
from letgo._model.judgement import Excuse, Judgement
from letgo._model.waste import PeakObservation, Saving, Shortfall


def devices_of_interest(devices: Collection[str]) -> set[str]:
    """The host's tensors count only in a program that uses no GPU."""
    return {device for device in devices if device != "cpu"} or set(devices)


def chosen_savings(savings: Iterable[Saving], peak: int, is_own: Callable[[str], bool]) -> tuple[Saving, ...]:
    """Sure edits to the user's own code come first, unless they are small beside another."""

    def in_library(saving: Saving) -> bool:
        return not all(is_own(edit.file) for edit in saving.edits)

    worthy = [one for one in savings if one.saved >= _min_share(one, in_library(one)) * peak]
    best = max((one.saved for one in worthy if not in_library(one)), default=0)

    def order(one: Saving) -> tuple[object, ...]:
        is_minor = one.saved < policy.MINOR_SAVING_SHARE * best
        return in_library(one), is_minor, one.cause == "temporary", not one.sure, -one.saved, len(one.edits)

    chosen: list[Saving] = []
    for one in sorted(worthy, key=order):
        if not _overlaps(one, chosen):
            chosen.append(one)
    return tuple(chosen)


def judge_saving(saving: Saving) -> Judgement:
    return Judgement("peak", Excuse.ADVICE, saving.cause)


def judge_limit(seen: PeakObservation, limit: int | None, devices: Collection[str]) -> Judgement | None:
    if limit is None or seen.size <= limit or seen.device not in devices_of_interest(devices):
        return None
    return Judgement("peak", cause="over_limit", threshold=limit)


def judge_shortfall(shortfall: Shortfall, savings: Sequence[Saving]) -> Judgement:
    """Waste is the cause, unless the request is known to be too large without it."""
    causes = (one.cause for one in savings if one.cause in ("held_past_use", "needless_graph"))
    return Judgement("oom", cause="too_large" if shortfall.fits is False else next(causes, "too_large"))


def _min_share(saving: Saving, in_library: bool) -> float:
    if saving.cause == "temporary":
        return policy.MIN_TEMPORARY_SHARE
    return policy.MIN_SAVING_SHARE if saving.sure and not in_library else policy.MIN_UNSURE_SAVING_SHARE


def _overlaps(saving: Saving, better: Sequence[Saving]) -> bool:
    """Whether it is another way to free much the same buffers, and saves no more."""
    taken = {change.buffer for one in better if one.saved >= saving.saved for change in one.changes}
    sizes = [(change.size, change.buffer in taken) for change in saving.changes if change.size > 0]
    return sum(size for size, is_taken in sizes if is_taken) > policy.MAX_OVERLAP_SHARE * sum(s for s, _ in sizes)
