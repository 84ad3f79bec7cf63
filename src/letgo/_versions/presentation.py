"""A proof or a bisection as text, with the answer first, or as JSON."""

from collections.abc import Iterable, Iterator
from typing import Any

from letgo._model.report import Limit
from letgo._render.json import FORMAT
from letgo._render.terminal import Style, paint, printable
from letgo._versions.bisection import WORDS, Bisection, Change
from letgo._versions.proof import Proof

MAX_DETAIL_LINES = 40
_HEADINGS: dict[str, tuple[str, Style]] = {
    "pass": ("PROVED", "green"),
    "fail": ("NOT PROVED", "red"),
    "inconclusive": ("INCONCLUSIVE", "yellow"),
}
_STYLES: dict[str, Style] = {"pass": "green", "fail": "red", "skipped": "yellow"}


def proof_to_dict(proof: Proof) -> dict[str, Any]:
    verdict, summary, _ = proof.conclusion()
    tests = [
        {
            "test": row.test,
            "before": row.before.result,
            "now": row.now.result,
            "reason": row.now.reason or row.before.reason,
        }
        for row in proof.rows
    ]
    return {"format": FORMAT, "verdict": verdict, "summary": summary, "tests": tests, "limits": _limits(proof.limits)}


def proof_to_text(proof: Proof, colour: bool) -> str:
    verdict, summary, evidence = proof.conclusion()
    lines = [f"{paint(*_HEADINGS[verdict], colour)}  {printable(summary)}", ""]
    for row in proof.rows:
        lines.append(f"  {paint(row.test, 'cyan', colour)}")
        for side, outcome in (("before", row.before), ("now", row.now)):
            lines.append(f"    {side:6}  {outcome.result:7}  {paint(outcome.reason, 'dim', colour)}".rstrip())
    if evidence and evidence.detail:
        lines += ["", *_quoted(evidence.detail.strip().splitlines()[-MAX_DETAIL_LINES:])]
    return "\n".join([*lines, *_limit_lines(proof.limits, colour)])


def bisection_to_dict(bisection: Bisection) -> dict[str, Any]:
    return {
        "format": FORMAT,
        "changes": [{"before": each.before.version, "after": each.after.version} for each in bisection.changes],
        "versions": [
            {"version": each.version, "verdict": each.verdict, "reason": each.reason, "findings": each.errors}
            for each in bisection.checked
        ],
        "limits": _limits(bisection.limits),
    }


def bisection_to_text(bisection: Bisection, colour: bool) -> str:
    lines = [line for change in bisection.changes for line in _headline(change, colour)]
    if bisection.verdict == "inconclusive":
        lines.append(f"{paint('INCONCLUSIVE', 'yellow', colour)}  fewer than two versions could be checked")
    elif not bisection.changes:
        leaks = any(each.verdict == "fail" for each in bisection.checked)
        lines.append(f"{paint('NO CHANGE', 'yellow', colour)}  {'every' if leaks else 'no'} version checked leaks")
        if bisection.untried:
            lines.append(f"A leak can come and go between the ends: --every tries the other {bisection.untried}.")
    lines.append("")
    width = max(len(printable(each.label)) for each in bisection.checked)
    for each in bisection.checked:
        verdict = paint(f"{WORDS[each.verdict]:7}", _STYLES[each.verdict], colour)
        lines.append(f"  {printable(each.label):{width}}  {verdict}  {paint(each.reason, 'dim', colour)}".rstrip())
    for change in bisection.changes:
        if change.report:
            lines += ["", paint(f"In {change.leaking.label}:", "bold", colour), ""]
            lines += _quoted(change.report.splitlines())
    return "\n".join([*lines, *_limit_lines(bisection.limits, colour)])


def _headline(change: Change, colour: bool) -> Iterator[str]:
    tag = paint("LEAK CAME", "red", colour) if change.after.verdict == "fail" else paint("LEAK WENT", "green", colour)
    yield f"{tag}  {printable(change.before.label)} -> {printable(change.after.label)}"
    if change.skipped:
        yield f"           or in one of the {len(change.skipped)} skipped between them"


def _quoted(lines: Iterable[str]) -> list[str]:
    return [f"  {printable(line.expandtabs())}".rstrip() for line in lines]


def _limits(limits: Iterable[Limit]) -> list[dict[str, str]]:
    return [{"code": limit.code, "message": limit.message} for limit in limits]


def _limit_lines(limits: tuple[Limit, ...], colour: bool) -> list[str]:
    return [""] * bool(limits) + [paint(f"Limit: {limit.message}", "dim", colour) for limit in limits]
