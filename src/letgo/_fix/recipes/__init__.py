"""Turns a finding's pattern into edits. To mend another pattern, write a recipe and name it here."""

from collections.abc import Callable, Iterator

from letgo._edits.sources import Unreadable
from letgo._edits.splices import Awkward
from letgo._fix.leads import Lead
from letgo._fix.project import Project
from letgo._fix.proposals import Proposal
from letgo._fix.recipes import (
    containers,
    context,
    cycles,
    detach,
    endings,
    handles,
    peaks,
    release,
    tracebacks,
    unread,
    views,
)

Recipe = Callable[[Lead, Project], Iterator[Proposal]]

# The edit that changes least comes first.
_BY_PATTERN: dict[str, tuple[Recipe, ...]] = {
    "graph": (detach.detach_stored,),
    "packed_output": (detach.detach_packed,),
    "context_output": (context.save_output,),
    "view": (views.copy_view,),
    "own_frame": (cycles.release_locals,),
    "frame_locals": (cycles.release_locals,),
    "local_loop": (cycles.release_locals,),
    "kept_exception": (tracebacks.strip_stored, cycles.release_locals),
    "recursive_closure": (cycles.release_closures,),
    "stored_traceback": (tracebacks.strip_stored,),
    "traceback": (tracebacks.strip_stored,),
    "reraised": (tracebacks.strip_reraised,),
    "globals_copy": (containers.copy_used_globals,),
    "key": (containers.weaken_keys,),
    "waiting_local": (release.release_waiting,),
}
# These tell from the culprit's statement whether they apply.
_FOR_ANY_LEAK: tuple[Recipe, ...] = (
    handles.remove_hook,
    handles.close_figure,
    containers.keep_recent,
    endings.release_always,
    unread.drop_unread,
    endings.unlink_local,
)


def proposals_for(lead: Lead, project: Project) -> Iterator[Proposal | str]:
    """A string says why a recipe could not write its edit."""
    recipes = (*_BY_PATTERN.get(lead.pattern or "", ()), *_FOR_ANY_LEAK)
    for recipe in recipes if lead.is_leak else (peaks.drop_fields, peaks.make_edits):
        try:
            yield from recipe(lead, project)
        except (Awkward, Unreadable) as problem:
            yield str(problem)
        except RecursionError:
            yield "the source is nested too deeply"
