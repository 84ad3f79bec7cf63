"""The JSON report. Fields and enum values are only ever added."""

from dataclasses import asdict
from typing import Any

from letgo._model.peak import Edit, Peak
from letgo._model.report import Finding, Report

FORMAT = 1


def report_to_dict(report: Report) -> dict[str, Any]:
    return {
        "format": FORMAT,
        "verdict": report.verdict,
        "steps": report.steps,
        "findings": [finding_to_dict(finding) for finding in report.findings],
        "account": {
            device: {"allocated": account.allocated, "reserved": account.reserved, "lines": dict(account.lines)}
            | ({} if account.resident is None else {"resident": account.resident})
            for device, account in report.account.items()
        },
        "holders": [
            {"name": share.label, "bytes": share.size, "device": listing.device, "rank": listing.rank}
            for listing in report.exhibits.breakdowns
            if listing.of_holders
            for share in listing.shares
        ],
        "processes": [
            {"rank": process.rank, "host": process.host, "versions": dict(process.versions)}
            for process in report.processes
        ],
        "limits": [{"code": limit.code, "message": limit.message} for limit in report.limits],
        "peaks": [_peak_to_dict(peak) for peak in report.peaks],
    }


def finding_to_dict(finding: Finding) -> dict[str, Any]:
    return {
        "kind": finding.kind,
        "severity": finding.severity,
        "device": finding.device,
        "summary": finding.summary,
        "details": list(finding.details),
        "bytes_held": finding.bytes_held,
        "bytes_per_call": finding.bytes_per_call,
        "bytes_freed_by_cut": finding.bytes_freed_by_cut,
        "freed_by_gc": finding.freed_by_gc,
        "cause": finding.cause or None,
        "culprits": [
            {"file": culprit.file, "line": culprit.line, "function": culprit.function, "evidence": culprit.evidence}
            for culprit in finding.culprits
        ],
        "path": [{"holder": hop.holder, "edge": hop.edge, "cut": hop.cut} for hop in finding.path],
        "pattern": finding.pattern or None,
        "links": [asdict(link) for link in finding.links],
        "suppressed": finding.suppressed,
        "fix": finding.fix,
        "ranks": list(finding.ranks),
        "fingerprint": finding.fingerprint,
    } | (_saving_to_dict(finding) if finding.kind == "peak" else {})


def _saving_to_dict(finding: Finding) -> dict[str, Any]:
    return {"bytes_saved": finding.bytes_saved, "sure": finding.sure, "edits": list(map(_edit_to_dict, finding.edits))}


def _edit_to_dict(edit: Edit) -> dict[str, Any]:
    extents = {"statement": edit.statement, "call": edit.call, "target": edit.target}
    return {
        "action": edit.action,
        "file": edit.file,
        "function": edit.function,
        "position": edit.position,
        "names": list(edit.names),
    } | {name: extent and extent._asdict() for name, extent in extents.items()}


def _peak_to_dict(peak: Peak) -> dict[str, Any]:
    fit = peak.fit
    return {
        "device": peak.device,
        "rank": peak.rank,
        "bytes": peak.size,
        "at": peak.at._asdict(),
        "holders": [{"name": one.name, "bytes": one.size, "category": one.category} for one in peak.holders],
        "bytes_saved": peak.saved,
        "fit": fit
        and {
            "bytes_scaled": fit.scaled,
            "batch": fit.batch,
            "capacity": fit.capacity,
            "largest_batch": fit.largest_batch,
            "batch_factor": fit.factor,
            "block": fit.block or None,
            "bytes_saved_by_checkpointing": fit.checkpointed,
        },
    }
