"""How a culprit bears on its finding, in words."""

from letgo._model.report import Culprit, Finding


def evidence_of(culprit: Culprit, finding: Finding) -> str:
    if culprit.evidence != "allocation":
        return "likely" if culprit.evidence == "inferred" else "observed"
    if culprit.caller:
        return "called from here"
    return "requested here" if finding.kind == "oom" else "allocated here"
