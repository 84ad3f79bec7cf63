"""What an interactive shell keeps for its user. It holds each thing in several places, which are one finding."""

import re
from collections.abc import Iterable, Sequence
from dataclasses import replace
from itertools import filterfalse

from letgo._graph.index import GraphIndex
from letgo._model.facts import CellResults, KeptByShell
from letgo._model.observation import Cut, Observation
from letgo._model.places import library_of
from letgo._model.report import fingerprint
from letgo._model.suspect import Reference, Suspect

_RESULT = re.compile(r"_{1,3}|_\d+|_oh|Out")
_NUMBERED = re.compile(r"_\d+")
_LAST_ERROR = frozenset({"last_exc", "last_value", "last_traceback"})
_SHELLS = frozenset({"IPython", "ipykernel", "stack_data"})


def with_shell_named(
    observations: Iterable[Observation], links: GraphIndex, one_object: bool = False
) -> list[Observation]:
    """With `one_object`, all the observations are of the same bytes, which do not add up."""
    in_shell = any(library_of(file) in _SHELLS for file in {like.label.file for like, _, _ in links.alike})
    found: dict[object, Observation] = {}
    for at, seen in enumerate(observations):
        keeper = _keeper(seen.suspect, in_shell)
        key = (keeper, seen.device) if keeper else at
        if key not in found:
            found[key] = _kept_by_shell(seen, seen.cut, keeper, in_shell) if keeper and seen.cut else seen
        elif not one_object:
            found[key] = replace(found[key], bytes_held=found[key].bytes_held + seen.bytes_held)
        if keeper in ("", "shell_output") and seen.cut:
            found[key] = _with_results(found[key], _variables_of(seen.cut, links) if in_shell else ())
    return list(found.values())


def _variables_of(cut: Cut, links: GraphIndex) -> list[str]:
    """The notebook's names for the objects on the path. The path itself may run through `_`, `Out` or the shell."""
    on_path = {reference.target.address for reference in cut.path}
    edges = (edge for edge in links.edges if edge.via == "global" and links.nodes[edge.target].address in on_path)
    return [edge.name for edge in edges if links.nodes[links.owner(edge.source)].label.name == "__main__"]


def _with_results(seen: Observation, variables: Sequence[str]) -> Observation:
    known = seen.fact(CellResults) or CellResults((), ())
    results = dict.fromkeys((*known.results, *filter(_NUMBERED.fullmatch, variables)))
    if not results:
        return seen
    own = dict.fromkeys((*known.variables, *filterfalse(_RESULT.fullmatch, variables)))
    others = tuple(fact for fact in seen.facts if fact is not known)
    return replace(seen, facts=(*others, CellResults(tuple(results), tuple(own))))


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


def _kept_by_shell(seen: Observation, cut: Cut, keeper: str, in_shell: bool) -> Observation:
    """No one cut frees it. No line is to blame either, unless the program itself stores the last error."""
    name = fingerprint("shell", keeper)
    traceable = keeper == "shell_traceback" and not in_shell
    return replace(
        seen.with_facts(KeptByShell()),
        fingerprint=name,
        cut=replace(cut, pattern=keeper, bytes_freed=None),
        suspect=replace(seen.suspect, fingerprint=name) if traceable else Suspect(name, "rooted"),
    )
