"""What an interactive shell keeps for its user. It holds each thing in several places, which are one finding."""

import re
from collections.abc import Iterable
from dataclasses import replace

from letgo._catalogue.fixes import FIXES
from letgo._graph.index import Links
from letgo._model.places import library_of
from letgo._model.report import fingerprint
from letgo._model.suspect import Reference, Suspect
from letgo._observe.lead import Lead

_RESULT = re.compile(r"_{1,3}|_\d+|_oh|Out")
_LAST_ERROR = frozenset({"last_exc", "last_value", "last_traceback"})
_SHELLS = frozenset({"IPython", "ipykernel", "stack_data"})
_SUMMARIES = {
    "shell_output": "kept by the notebook's history of results (`Out`, `_`)",
    "prompt_output": "kept by `_`, the prompt's last result",
    "shell_traceback": "kept by the traceback of the last error (`sys.last_traceback`)",
    "shell_old_traceback": "kept by the traceback of an earlier cell's error, until the next full collection",
}


def with_shell_named(leads: Iterable[Lead], links: Links, one_object: bool = False) -> list[Lead]:
    """With `one_object`, all the leads are about the same bytes, and their summaries begin with what it is."""
    in_shell = any(library_of(file) in _SHELLS for file in {like.label.file for like, _, _ in links.alike})
    found: dict[object, Lead] = {}
    for lead in leads:
        keeper = _keeper(lead.suspect, in_shell)
        key = (keeper, lead.finding.device) if keeper else id(lead)
        if key not in found:
            found[key] = _renamed(lead, keeper, one_object) if keeper else lead
            if keeper == "shell_traceback" and not in_shell:  # a line of the program may be what stores it
                found[key] = replace(
                    found[key], suspect=replace(lead.suspect, fingerprint=found[key].suspect.fingerprint)
                )
        elif not one_object:
            found[key] = found[key].with_finding(bytes_held=found[key].finding.bytes_held + lead.finding.bytes_held)
    return list(found.values())


def _keeper(suspect: Suspect, in_shell: bool) -> str:
    if suspect.shape == "loop":
        loops = [reference for loop in suspect.other_paths for reference in loop]
        through_error = any(reference.holder.label.type == "traceback" for reference in (*loops, *suspect.path))
        return "shell_old_traceback" if through_error and any(r.cut and _is_shells(r) for r in loops) else ""
    path = suspect.path
    if not path:
        return ""
    root, name = path[0].holder.label, path[0].name
    if root.role == "module" and root.name == "sys" and name in _LAST_ERROR:
        return "shell_traceback"
    if root.role == "module" and root.name == "builtins" and name == "_":
        return "prompt_output"
    if not in_shell:
        return ""
    if root.role == "module" and not root.file and _RESULT.fullmatch(name):
        return "shell_output"
    for at, reference in enumerate(path):
        if _is_shells(reference) and reference.via == "attribute":
            if reference.name in ("error_in_exec", "tb"):
                return "shell_traceback"
            following = path[at + 1].name if reference.name == "user_ns_hidden" and path[at + 1 :] else reference.name
            if _RESULT.fullmatch(following) or reference.name in ("output_hist", "result"):
                return "shell_output"
    return ""


def _is_shells(reference: Reference) -> bool:
    return library_of(reference.holder.label.file) in _SHELLS


def _renamed(lead: Lead, keeper: str, one_object: bool) -> Lead:
    """No line is to blame, and no one cut frees it."""
    finding, name = lead.finding, fingerprint("shell", keeper)
    subject = f"{finding.summary.partition(' is ')[0]} is " if one_object else ""
    renamed = lead.with_finding(
        severity="note" if finding.kind == "cycle" else finding.severity,
        summary=subject + _SUMMARIES[keeper],
        fingerprint=name,
        bytes_freed_by_cut=None,
        path=tuple(replace(hop, cut=False) for hop in finding.path),
        details=(),
        fix=FIXES[keeper],
    )
    return replace(renamed, suspect=Suspect(name, "rooted"))
