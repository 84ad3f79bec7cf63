"""Reports on captures that are already taken, with the lines that bytecode can give."""

import os
from collections.abc import Sequence

from letgo._judge.policy import Policy
from letgo._model.capture import Capture
from letgo._model.report import Culprit, Report
from letgo._model.suspect import Suspect
from letgo._pipeline.analysis import Analysis
from letgo._pipeline.captures import examine, stored_culprits
from letgo._tracing.search import infer_culprits
from letgo._tracing.sources import with_sources

_MAX_INFERRED = 12
_DEFAULT_POLICY = Policy()


def explain(captures: Sequence[Capture], policy: Policy = _DEFAULT_POLICY, unit: str = "call") -> Report:
    """For one process's captures, oldest first."""
    analysis = examine(captures, policy, unit)
    # The holders in a single capture are an inventory, which blames no line.
    blamed = {seen.fingerprint for seen in analysis.observations if len(captures) > 1 or seen.holder == "cycle"}
    suspects = [suspect for suspect in analysis.suspects if suspect.fingerprint in blamed]
    return with_sources(analysis.report(culprits_for(suspects, captures)))


def culprits_for(suspects: Sequence[Suspect], captures: Sequence[Capture]) -> dict[str, tuple[Culprit, ...]]:
    """By fingerprint: the lines that the captures have, and for the other suspects those that bytecode can give."""
    culprits, process = stored_culprits(captures), captures[-1].process
    if unnamed := [suspect for suspect in suspects if suspect.fingerprint not in culprits]:
        live = (process.pid, process.host) == (os.getpid(), os.uname().nodename)
        culprits |= infer_culprits(unnamed[:_MAX_INFERRED], live)
    return culprits


def with_inferred_lines(analysis: Analysis) -> Report:
    return with_sources(analysis.report(infer_culprits(analysis.suspects[:_MAX_INFERRED])))
