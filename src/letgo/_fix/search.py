"""Tries one edit at a time, and keeps it if the bytes fall and the results stay."""

from collections.abc import Iterator, Mapping
from dataclasses import replace

from letgo._edits.sources import Unreadable
from letgo._edits.splices import Awkward
from letgo._fix.leads import Lead
from letgo._fix.outcome import Attempt, Figure, Outcome
from letgo._fix.project import Project, install_folder
from letgo._fix.proposals import Proposal
from letgo._fix.recipes import proposals_for
from letgo._fix.results import Baseline
from letgo._fix.subjects import Failed, Run, Runner, Watch
from letgo._judge import policy
from letgo._model.units import format_bytes
from letgo._render.terminal import Progress

MAX_TRIALS = 20  # edits that are run
_MENDABLE = ("cycle", "growth", "retained", "unknown_holder")
_WASTE = ("held_past_use", "idle")
_EXACT_KERNELS = "The results varied on the GPU, so all runs and figures are with torch's deterministic algorithms."


class _Rejected(Exception):
    pass


class _Unverifiable(Exception):
    pass


class Search:
    def __init__(self, runner: Runner, project: Project, progress: Progress) -> None:
        self._runner, self._progress = runner, progress
        self._project = project
        self._first: dict[Watch, Run] = {}
        self._last: dict[Watch, Run] = {}
        self._baseline: Baseline | None = None
        self._kept: list[Attempt] = []
        self._rejected: list[Attempt] = []
        self._tried: set[object] = set()
        self._altered: set[str] = set()
        self._trials = 0

    def outcome(self) -> Outcome:
        try:
            self._run_originals()
            # `--apply` writes only the user's edits, so those are verified without any to a package.
            while self._improve(in_packages=False):
                pass
            while self._improve(in_packages=True):
                pass
        except _Unverifiable as doubt:
            return Outcome(remaining=self._remaining(), doubt=str(doubt), runs=self._runner.runs)
        notes = [_EXACT_KERNELS] * self._runner.exact_kernels
        notes += [f"No more than {MAX_TRIALS} edits are tried; apply these, and run again."] * (
            self._trials == MAX_TRIALS
        )
        blind = [run for run in self._first.values() if run.verdict == "inconclusive"]
        notes += [limit["message"] for run in blind for limit in run.limits]
        has_seen = bool(self._kept or self._remaining()) or any(
            run.peaks or run not in blind for run in self._first.values()
        )
        return Outcome(
            self._kept,
            self._rejected,
            self._remaining(),
            self._project.changes(),
            self._baseline.compared() if self._baseline else {},
            "" if has_seen else "the run gave too little to judge",
            list(dict.fromkeys(notes)),
            self._runner.runs,
        )

    def _run(self, watch: Watch, project: Project, what: str) -> Run:
        message = f"run {self._runner.runs + 1}: {what}"
        return self._runner.run(watch, project, lambda: self._progress(message))

    def _run_original(self, watch: Watch) -> Run:
        try:
            return self._run(watch, self._project, "the original")
        except Failed as failure:
            raise _Unverifiable(f"before any edit, {failure}") from None

    def _run_originals(self) -> None:
        self._first = self._last = {watch: self._run_original(watch) for watch in self._runner.subject.watches}

    def _learn_baseline(self) -> Baseline:
        """Only once there is an edit to try. A program has been run twice by then."""
        runs = list(self._first.values())
        runs += [self._run_original(watch) for watch in self._first if len(runs) == 1]
        baseline = Baseline(runs[0].results, runs[1].results)
        if baseline.doubt() and runs[0].results.used_gpu and not self._runner.exact_kernels:
            self._runner.exact_kernels = True
            self._run_originals()
            return self._learn_baseline()
        if doubt := baseline.doubt():
            raise _Unverifiable(doubt)
        return baseline

    def _leads(self) -> Iterator[Lead]:
        """A graph that is never built cannot leak, and a leak is part of the peak. So they come in that order."""
        leads = [lead for run in self._last.values() for lead in run.leads]
        yield from (lead for lead in leads if lead.kind == "peak" and lead.cause == "needless_graph")
        for lead in leads:
            is_notable = lead.severity == "error" or lead.bytes_held >= policy.MIN_MENDED_NOTE_BYTES
            if lead.kind in _MENDABLE and is_notable and not lead.suppressed:
                yield lead
        yield from (lead for lead in leads if lead.kind == "peak" and lead.cause in _WASTE)

    def _remaining(self) -> list[Lead]:
        return [lead for lead in self._leads() if lead.severity == "error" or not lead.is_leak]

    def _improve(self, in_packages: bool) -> bool:
        for lead in self._leads():
            if in_packages and lead.is_leak and lead.severity != "error":
                continue
            for proposal in proposals_for(lead, self._project):
                if self._trials == MAX_TRIALS:
                    return False
                if isinstance(proposal, str):
                    self._note_awkward(lead, proposal)
                elif any(map(install_folder, proposal.paths)) == in_packages and self._attempt(lead, proposal):
                    return True
        return False

    def _note_awkward(self, lead: Lead, reason: str) -> None:
        if (lead.fingerprint, reason) not in self._tried:
            self._tried.add((lead.fingerprint, reason))
            file, line = next(((one.file, one.line) for one in lead.culprits), ("", 0))
            self._rejected.append(Attempt(lead, "", "", file, self._project.first_line(file, line), reason=reason))

    def _attempt(self, lead: Lead, proposal: Proposal) -> bool:
        path = proposal.site.file.path
        attempt = Attempt(
            lead, proposal.action, proposal.title, path, self._project.first_line(path, proposal.site.line)
        )
        if (key := (attempt.title, attempt.file, attempt.line)) in self._tried:
            return False
        self._tried.add(key)
        try:
            if proposal.objection:
                raise _Rejected(proposal.objection)
            edited = proposal.applied_to(self._project)
            for change in edited.changes():
                change.data  # noqa: B018 (it raises if the file cannot be written back as it was saved)
            self._baseline = self._baseline or self._learn_baseline()
            attempt, self._trials = replace(attempt, was_run=True), self._trials + 1
            runs, figures = self._verify(lead, proposal, edited, self._baseline)
        except (_Rejected, Failed, Awkward, Unreadable) as reason:
            self._rejected.append(replace(attempt, reason=str(reason)))
            return False
        self._project, self._last = edited, runs
        self._altered.update(proposal.alters)
        self._kept.append(replace(attempt, figures=figures))
        return True

    def _verify(
        self, lead: Lead, proposal: Proposal, edited: Project, baseline: Baseline
    ) -> tuple[dict[Watch, Run], list[Figure]]:
        runs: dict[Watch, Run] = {}
        figures: list[Figure] = []
        for watch, before in self._last.items():
            after = runs[watch] = self._run(watch, edited, proposal.title)
            if difference := baseline.difference(after.results, {*self._altered, *proposal.alters}):
                raise _Rejected(difference)
            figures += _peak_falls(before.peaks, after.peaks)
            if lead in before.leads and lead.is_leak and _leak_falls(lead, before, after):
                figures.append(Figure("held", lead.device, before.leaked, after.leaked))
            if not figures and (not lead.is_leak or len(runs) == len(self._last)):
                raise _Rejected("the memory is still held" if lead.is_leak else "the peak does not fall")
        return runs, figures


def _peak_falls(before: Mapping[str, int], after: Mapping[str, int]) -> Iterator[Figure]:
    for device, size in before.items():
        if device not in after:
            raise _Rejected(f"the peak on {device} could not be measured")
        if after[device] > (1 + policy.MIN_VERIFIED_PEAK_SHARE) * size:
            raise _Rejected(f"the peak on {device} rises from {format_bytes(size)} to {format_bytes(after[device])}")
        if after[device] < (1 - policy.MIN_VERIFIED_PEAK_SHARE) * size:
            yield Figure("peak", device, size, after[device])


def _leak_falls(lead: Lead, before: Run, after: Run) -> bool:
    """A run that could not judge has no findings either, so there the allocators have to show the fall."""
    least = policy.MIN_VERIFIED_LEAK_SHARE * lead.bytes_held
    is_seen = after.verdict != "inconclusive" or before.allocated - after.allocated >= least
    return before.leaked - after.leaked >= least > 0 and is_seen
