"""The outcome as a diff, as text and as JSON."""

import os
from collections.abc import Iterator, Sequence
from dataclasses import asdict
from typing import Any

from letgo._catalogue.known_leaks import KNOWN_LEAKS
from letgo._edits.changes import Change
from letgo._fix.leads import Lead
from letgo._fix.outcome import Attempt, Figure, Outcome
from letgo._fix.project import install_folder
from letgo._model.places import short_path
from letgo._model.units import format_bytes
from letgo._render.terminal import Style, paint

FORMAT = 1
_COMPARED = {
    "lines": ("line of output", "lines of output"),
    "losses": ("loss", "losses"),
    "weights": ("step's weights", "steps' weights"),
    "returned": ("returned value", "returned values"),
    "variables": ("value at exit", "values at exit"),
    "files": ("written file", "written files"),
}
_Line = tuple[str, Style | None, str]  # a label, its style, and the text


def diff_of(changes: Sequence[Change]) -> bytes:
    """A package's files are named as in its wheel."""
    return b"".join(change.diff(os.path.relpath(change.path, install_folder(change.path) or ".")) for change in changes)


def outcome_to_dict(outcome: Outcome) -> dict[str, Any]:
    return {
        "format": FORMAT,
        "verdict": outcome.verdict,
        "applied": outcome.is_applied,
        "reason": outcome.doubt or None,
        "edits": [_attempt_to_dict(one) | _figures_to_dict(one) for one in outcome.kept],
        "rejected": [
            _attempt_to_dict(one) | {"reason": one.reason, "was_run": one.was_run} for one in outcome.rejected
        ],
        "remaining": [_lead_to_dict(lead) for lead in outcome.remaining],
        "diff": diff_of(outcome.own_changes).decode(errors="replace"),
        "upstream_diff": diff_of(outcome.upstream_changes).decode(errors="replace"),
        "compared": dict(outcome.compared),
        "runs": outcome.runs,
        "notes": list(outcome.notes),
    }


def outcome_to_text(outcome: Outcome, colour: bool) -> str:
    lines = (paint(f"{label:9}", style, colour) + paint(text, None, False) for label, style, text in _lines(outcome))
    closing = (paint(text, None, False) for text in (*outcome.notes, *_closing(outcome)))
    return "\n".join([*(line.rstrip() for line in lines), *closing])


def _lines(outcome: Outcome) -> Iterator[_Line]:
    for edit in outcome.kept:
        label = "UPSTREAM" if install_folder(edit.file) else "FIXED"
        yield label, "green", f"{_place(edit.file, edit.line)}  {edit.title}"
        yield from (("", None, _figure(figure)) for figure in edit.figures)
        yield from (("", None, remedy) for remedy in filter(None, [_remedy(edit.file)]))
        yield "", None, ""
    for lead in outcome.remaining:
        place = next((f"{_place(one.file, one.line)}  " for one in lead.culprits), "")
        yield "LEFT", "red" if lead.is_leak else "yellow", place + lead.summary
        attempts = [one for one in outcome.rejected if one.lead.fingerprint == lead.fingerprint]
        for one in attempts:
            yield (
                "",
                None,
                f"{'Tried' if one.was_run else 'Not safe'}: {one.title}: {one.reason}"
                if one.title
                else f"No edit: {one.reason}",
            )
        if not attempts and not outcome.doubt:
            yield "", None, "No edit that letgo can write is sure to keep the program's meaning."
        remedies = (_remedy(one.file) for one in lead.culprits)
        yield from (("", None, text) for text in (f"By hand: {lead.fix}" * bool(lead.fix), *set(remedies)) if text)
        yield "", None, ""


def _closing(outcome: Outcome) -> Iterator[str]:
    if outcome.doubt:
        yield f"Could not verify: {outcome.doubt}. Nothing was changed."
        return
    if not outcome.kept:
        yield "No edit was kept." if outcome.remaining else "Nothing to fix."
        return
    counts = (f"{count:,} {_COMPARED[kind][count > 1]}" for kind, count in outcome.compared.items() if count)
    yield f"The same with the edits, over {outcome.runs} runs: {', '.join(['exit status', *counts])}."
    if outcome.upstream_changes:
        yield "An installed package is never edited: its diff is one to send to its maintainers."
    if outcome.own_changes:
        names = ", ".join(short_path(change.path) for change in outcome.own_changes)
        yield (
            f"Wrote {names}."
            if outcome.is_applied
            else "No file was changed: add --apply, or give the diff to `patch -p1`."
        )


def _figure(figure: Figure) -> str:
    sizes = f"{format_bytes(figure.before)} -> {format_bytes(figure.after)}"
    return f"{figure.measure} on {figure.device}: {sizes} ({figure.after / figure.before - 1:+.0%})"


def _remedy(file: str) -> str:
    known = (leak for leak in KNOWN_LEAKS if leak.fixed and file.endswith(f"/{leak.file}"))
    return next((f"A known leak in {leak.package} {leak.versions}. {leak.remedy}" for leak in known), "")


def _place(file: str, line: int) -> str:
    return f"{os.path.relpath(file, folder) if (folder := install_folder(file)) else short_path(file)}:{line}"


def _attempt_to_dict(attempt: Attempt) -> dict[str, Any]:
    return {
        "action": attempt.action or None,
        "title": attempt.title,
        "file": attempt.file,
        "line": attempt.line,
        "in_package": bool(attempt.file and install_folder(attempt.file)),
        "finding": _lead_to_dict(attempt.lead),
    }


def _figures_to_dict(attempt: Attempt) -> dict[str, Any]:
    first = attempt.figures[0]
    return {
        "bytes_before": first.before,
        "bytes_after": first.after,
        "figures": [asdict(figure) for figure in attempt.figures],
        "known_fix": _remedy(attempt.file) or None,
    }


def _lead_to_dict(lead: Lead) -> dict[str, Any]:
    fields = ("kind", "pattern", "cause", "device", "bytes_held", "summary", "fix", "fingerprint")
    culprits = [{"file": one.file, "line": one.line, "function": one.function} for one in lead.culprits]
    return {name: getattr(lead, name) for name in fields} | {"culprits": culprits}
