"""What the report on a process knows of its memory, for when the kernel has killed it."""

from letgo._model.facts import KilledByKernel
from letgo._model.host import FILES, KernelKill
from letgo._model.observation import Observation
from letgo._model.report import Report, fingerprint


def observe_kill(report: Report, kill: KernelKill) -> Observation:
    lines = report.account["cpu"].lines if "cpu" in report.account else {}
    size = sum(lines.values()) - lines.get(FILES, 0)  # the kernel drops those pages before it kills
    on_host = [finding for finding in report.findings if finding.device == "cpu"]
    rising = tuple(finding for finding in on_host if finding.kind in ("growth", "unknown_holder", "cycle"))
    listed = (
        share
        for each in report.exhibits.breakdowns
        if each.of_holders and each.device == "cpu"
        for share in each.shares
    )
    fact = KilledByKernel(kill, size, rising, max(listed, key=lambda share: share.size, default=None))
    # No smaller than any other, so that it leads the report.
    largest = max((finding.bytes_held for finding in report.findings), default=0)
    return Observation(fingerprint("killed"), "cpu", max(size, largest), facts=(fact,))
