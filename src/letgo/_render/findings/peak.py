"""The words for a peak: its holders, each saving and its fix, a limit that it passes, and a request that it refuses."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import replace

from letgo._model.exhibits import Band
from letgo._model.history import Frame
from letgo._model.judgement import Judgement
from letgo._model.observation import Cut
from letgo._model.peak import Category, Edit, Holder, Peak, Picture
from letgo._model.places import library_of, short_path
from letgo._model.report import Culprit, Finding, fingerprint
from letgo._model.units import format_bytes
from letgo._model.waste import CHUNKS, Claim, Course, PeakObservation, Saving, Shortfall
from letgo._render.findings.oom import FIXES
from letgo._render.findings.paths import diagram

_SMALLER = FIXES["too_large"]


def describe_peak(seen: PeakObservation) -> Peak:
    sizes = Counter[tuple[str, Category]]()
    for claim, size in seen.claims:
        sizes[name_holder(claim), claim.category] += size
    holders = tuple(Holder(name, size, category) for (name, category), size in sizes.most_common())
    picture = _picture(seen.course) if seen.course else None
    return Peak(seen.device, seen.size, seen.at, holders, seen.work, saved=seen.together, fit=seen.fit, picture=picture)


def name_holder(claim: Claim) -> str:
    subject, place = claim.subject, claim.place
    if claim.kind == "variable":
        if place.function == "<module>":
            return f"{subject} in {short_path(place.file)}"
        return f"{subject} in {_function(place.function)}" if place.function else subject
    if claim.kind == "saved":
        return f"saved by {subject}" if subject else f"saved for backward{_at(place)}"
    if claim.kind == "line":
        return f"{_place(place)} {place.function}" if place.line else "allocated with no recorded stack"
    if claim.kind == "backward":
        return "the backward pass"
    if claim.kind == "workspace":
        return "cuBLAS workspaces"
    if claim.kind == "unknown":
        return "no Python object leads to it"
    return f"{'made by ' * (claim.kind == 'made')}{subject or 'native code'}{_at(place)}"


def describe_saving(saving: Saving, judgement: Judgement, device: str, peak: int) -> Finding:
    first = saving.edits[0]
    identity = (f"{edit.action} {edit.function} {' '.join(edit.names)}" for edit in saving.edits)
    holder = _what(saving)
    return Finding(
        judgement.kind,
        judgement.severity,
        device,
        saving.held,
        f"saves {format_bytes(saving.saved)} ({saving.saved / peak:.0%}): {holder}",
        fingerprint("peak", saving.cause, *sorted(identity)),
        culprits=tuple(_culprit(place) for place in saving.places if place.line),
        path=diagram(Cut(saving.references, root=saving.references[0].holder)) if saving.references else (),
        details=(*_caveats(saving), *_library(first.file)),
        fix=_fix(saving),
        cause=judgement.cause,
        holder=holder,
        bytes_saved=saving.saved,
        edits=saving.edits,
        sure=saving.sure,
    )


def describe_excess(seen: PeakObservation, judgement: Judgement) -> Finding:
    limit = judgement.threshold
    over = format_bytes(seen.size - limit)
    summary = (
        f"the peak of {format_bytes(seen.size)} on {seen.device} is {over} over the limit of {format_bytes(limit)}"
    )
    fix = "Make the edits that are listed." if seen.size - seen.together <= limit else _SMALLER
    culprits = (_culprit(seen.at),) * bool(seen.at.line)
    return Finding(
        judgement.kind, judgement.severity, seen.device, seen.size, summary, fingerprint("peak", judgement.cause),
        culprits=culprits, fix=fix, cause=judgement.cause, bytes_saved=0,
    )  # fmt: skip


def describe_shortfall(seen: PeakObservation, shortfall: Shortfall, judgement: Judgement) -> Finding:
    cause, freed = judgement.cause, format_bytes(shortfall.together)
    summary = f"a request of {format_bytes(shortfall.requested)} failed on {seen.device}"
    summary += f", with {format_bytes(shortfall.level)} allocated"
    if not shortfall.together:
        detail, fix = "Nothing was found to be held needlessly at that moment.", _SMALLER
    elif shortfall.fits:
        detail = f"The edits below free {freed} at that moment, which would have let this request through."
        fix = "Make them and run again: the rest of the step may need more."
    elif shortfall.fits is False:
        detail, fix = f"The edits below free {freed} at that moment, which is not enough.", _SMALLER
    else:
        detail = f"The edits below free {freed} at that moment. That is less than the request, and may not be enough."
        fix = f"Make them and run again. If it still fails: {_SMALLER[0].lower()}{_SMALLER[1:]}"
    blamed = next((one.places[:1] for one in seen.savings if one.cause == cause), ())
    asked = Culprit(shortfall.place.file, shortfall.place.line, shortfall.place.function, "allocation")
    return Finding(
        judgement.kind, judgement.severity, seen.device, shortfall.level, summary, fingerprint("oom", cause),
        culprits=(*map(_culprit, blamed), *(asked,) * bool(asked.line)), details=(detail,), fix=fix, cause=cause,
    )  # fmt: skip


def _picture(course: Course) -> Picture:
    labels = (f"{name_holder(claim)} ({claim.category})" if claim else "the rest" for claim in course.claims)
    bands = tuple(map(Band, labels, course.sizes))
    return Picture(course.positions, bands, course.wasted, course.after, tuple(map(_place, course.places)), course.top)


def _what(saving: Saving) -> str:
    first, place = saving.edits[0], _place(saving.places[0])
    if len({_family(edit) for edit in saving.edits}) > 1:
        return "several moments are about as high, so these edits lower the peak only together"
    if first.action == "zero_grad":
        stay = f", and stay until {_place(saving.until)}" if saving.sure else ""
        return f"the gradients are not needed after {place}{stay}"
    if saving.cause == "held_past_use":
        names = list(dict.fromkeys(name for edit in saving.edits for name in edit.names))
        many = len(names) > 1
        read = (
            f"{'are' if many else 'is'} never read again"
            if saving.sure
            else f"{'were' if many else 'was'} not read again"
        )
        until = f"until {_place(saving.until)}" if saving.until.line else "to the end"
        return f"{_listed(names)} {read}, but {'stay' if many else 'stays'} {until}"
    if saving.cause == "needless_graph":
        who = _function(first.function) if first.position == "decorate" else place
        if first.action == "grad_if_training":
            return f"{who} builds an autograd graph in passes that have no backward, too"
        return f"{who} builds an autograd graph that no backward pass walks"
    if first.action == "move":
        return f"{place} runs while the activations of line {saving.places[1].line} wait for backward"
    if first.action == "offload":
        return f"{_listed(first.names)} is not used around the peak, but only at {_place(saving.until)}"
    return f"{place} makes {format_bytes(saving.held * CHUNKS / (CHUNKS - 1))} of temporaries"


def _family(edit: Edit) -> str:
    return "delete" if edit.action == "set_none" else edit.action


def _fix(saving: Saving) -> str:
    if saving.cause == "temporary" and saving.in_optimizer:
        return "Give the optimizer `fused=True`, or `foreach=False`, which updates one parameter at a time."
    merged: dict[tuple[object, ...], Edit] = {}
    for edit in saving.edits:  # `del a, b`
        key = edit.action, edit.file, edit.position, edit.statement, edit.call
        merged[key] = replace(edit, names=(*merged[key].names, *edit.names)) if key in merged else edit
    home = saving.places[0].file
    text = "; ".join(_instruction(edit, home, saving) for edit in merged.values())
    return f"{text[0].upper()}{text[1:]}."


def _instruction(edit: Edit, home: str, saving: Saving) -> str:
    number = edit.statement.end_line if edit.position == "after" else edit.statement.line
    line = f"line {number}" if edit.file == home else f"{short_path(edit.file)}:{number}"
    where, names = f"{edit.position} {line}", list(dict.fromkeys(edit.names))
    if edit.position == "after" and edit.action == "set_none" and edit.statement.end_line > edit.statement.line:
        where = f"after the statement of lines {edit.statement.line}-{number}"
    if edit.action == "delete":
        return f"`del {', '.join(names)}` {where}"
    if edit.action == "set_none":
        return f"`{' = '.join(names)} = None` {where}"
    if edit.action == "drop":
        return f"let go of {_listed(names)} {where}, or do not store it"
    if edit.action == "zero_grad":
        return f"call `{names[0] if names else 'optimizer'}.zero_grad(set_to_none=True)` {where}"
    if edit.position == "decorate":
        return f"decorate {_function(edit.function)} with `@torch.no_grad()`"
    if edit.action == "no_grad":
        part = f"the call at column {edit.call.column + 1} of " if edit.call else ""
        return f"put {part}{line} under `with torch.no_grad():`"
    if edit.action == "grad_if_training":
        return f"put {line} under `with torch.set_grad_enabled(training):`"
    if edit.action == "move" and edit.target:
        return f"move {line} before line {edit.target.line}"
    if edit.action == "offload":
        return f"keep {_listed(names)} off the device, on the host or on disk, until {_place(saving.until)}"
    return f"run {line} in chunks, or work in place; the saving is for {CHUNKS} chunks"


def _caveats(saving: Saving) -> tuple[str, ...]:
    actions = {edit.action for edit in saving.edits}
    if "drop" in actions:
        return ("Only this run shows that: check that no other branch reads it.",)
    return ("The two share no variable; check that their order does not matter otherwise.",) * ("move" in actions)


def _library(file: str) -> tuple[str, ...]:
    return (f"This is in {library_of(file)}, so the edit is one to propose there.",) * bool(library_of(file))


def _culprit(place: Frame) -> Culprit:
    return Culprit(place.file, place.line, place.function, "observed")


def _listed(names: Sequence[str]) -> str:
    *others, last = (f"`{name}`" for name in names)
    return f"{', '.join(others)} and {last}" if others else last


def _function(name: str) -> str:
    return f"{name.rpartition('<locals>.')[2]}()"


def _place(frame: Frame) -> str:
    return f"{short_path(frame.file)}:{frame.line}" if frame.line else ""


def _at(frame: Frame) -> str:
    return f" at {_place(frame)}" if frame.line else ""
