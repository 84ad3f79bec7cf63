"""`why`: what keeps one object alive."""

from dataclasses import replace

from letgo._capture.process import collector_off, take_capture
from letgo._model.report import Limit, Report
from letgo._pipeline.captures import examine_target
from letgo._session.explain import with_inferred_lines


def why(targets: list[object]) -> Report:
    """The list has the object, or nothing if it is dead, and must be letgo's only reference to it."""
    return replace(_explain(targets), subject="the object", answers=True)


def _explain(targets: list[object]) -> Report:
    if not targets:
        return Report(limits=(Limit("target_dead", "The object has already been freed."),))
    with collector_off():
        capture = take_capture(targets=targets)
        targets.clear()
        report = with_inferred_lines(examine_target(capture))
    alone = Limit("target_unheld", "Nothing but the argument of why() refers to the object.")
    return report if report.findings else replace(report, limits=(alone, *report.limits))
