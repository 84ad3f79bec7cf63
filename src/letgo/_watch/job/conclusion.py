"""The report on one watched process. The process and `letgo report` both get it here, so they agree."""

import os
from collections.abc import Sequence

from letgo._analysis.captures import Analysis, stored_culprits
from letgo._analysis.job.process import Examination
from letgo._model.capture import Capture
from letgo._model.report import Report
from letgo._tracing.search import infer_culprits
from letgo._tracing.sources import with_sources
from letgo._watch.explain import explain

_MAX_INFERRED = 12


def explain_process(captures: Sequence[Capture]) -> Report:
    """For one process's captures from any source, oldest first."""
    return conclude(captures) if all(capture.logbook for capture in captures) else explain(captures)


def conclude(captures: Sequence[Capture], judged: Analysis | None = None) -> Report:
    """For captures with logbooks, oldest first."""
    latest = captures[-1]
    if latest.conclusion is not None:
        return with_sources(latest.conclusion)
    examination, culprits = Examination(captures, judged), stored_culprits(captures)
    if unnamed := [suspect for suspect in examination.suspects if suspect.fingerprint not in culprits]:
        live = (latest.process.pid, latest.process.host) == (os.getpid(), os.uname().nodename)
        culprits |= infer_culprits(unnamed[:_MAX_INFERRED], live)
    return with_sources(examination.report(culprits))
