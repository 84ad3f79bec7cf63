"""Phrases that several renderings share."""

from letgo._model.places import short_path
from letgo._model.report import Culprit, Finding
from letgo._model.units import format_bytes


def place_of(culprit: Culprit) -> str:
    return f"{short_path(culprit.file)}:{culprit.line}" if culprit.line else short_path(culprit.file)


def evidence_of(culprit: Culprit, finding: Finding) -> str:
    if culprit.evidence != "allocation":
        return "likely" if culprit.evidence == "inferred" else "observed"
    if culprit.caller:
        return "called from here"
    return "requested here" if finding.kind == "oom" else "allocated here"


def cut_words(finding: Finding) -> str:
    cuts, freed = sum(hop.cut for hop in finding.path), finding.bytes_freed_by_cut
    words = {1: "cut this", 2: "cut both"}.get(cuts, f"cut all {cuts}")
    if freed and finding.bytes_per_call and freed >= finding.bytes_held:
        return f"{words}: frees {format_bytes(finding.bytes_per_call)} per {finding.unit}"
    return f"{words}: frees {format_bytes(freed)}" if freed else words


def roughly(steps: int) -> str:
    """`about 1,900 steps`: two digits are all that a forecast has."""
    steps = max(1, round(steps, 2 - len(str(steps))))
    return f"about {steps:,} step{'s' * (steps > 1)}"


def counted(number: int, noun: str) -> str:
    return f"{number:,} {noun}{'s' * (number != 1)}"
