"""An exception that is kept, without the frames that it passed through or without their locals."""

import ast
import os
import re
from collections.abc import Iterator

from letgo._fix.leads import Lead
from letgo._fix.project import Project, Site
from letgo._fix.proposals import Proposal, first_of, spelled
from letgo._fix.recipes.stores import culprit_sites
from letgo._fix.safety import names
from letgo._lint.syntax import is_none, last_name, walk

_SHOWS_TRACEBACKS = re.compile(r"__traceback__|exc_info|(?:print|format)_(?:exc|tb)|\.exception\(|ExceptionGroup")
_READS_LOCALS = re.compile(r"f_locals|post_mortem|capture_locals")


def strip_stored(lead: Lead, project: Project) -> Iterator[Proposal]:
    for site in culprit_sites(lead, project):
        handler = next((node for node in site.scope.ancestors(site.node) if isinstance(node, ast.ExceptHandler)), None)
        if handler is None:
            continue
        layout = site.file.layout
        uses = [use for use in site.scope.uses.get(handler.name or "", ()) if use in walk(site.statement)]
        if kept := [use for use in uses if not isinstance(site.scope.parents[use], ast.Attribute | ast.FormattedValue)]:
            splices = layout.suffix(kept[-1], ".with_traceback(None)")
            yield Proposal(
                "strip_traceback", f"keep `{handler.name}` without its traceback", site, splices, _shown(site, project)
            )
        if not isinstance(handler.body[-1], ast.Return | ast.Raise) and handler.name:
            name, imports = spelled("traceback.clear_frames", site)
            splices = [*imports, layout.after(site.statement, f"{name}({handler.name}.__traceback__)")]
            objection = "this file reads the locals of frames" * bool(_READS_LOCALS.search(site.file.text))
            yield Proposal("clear_frames", "clear the locals of the traceback's frames", site, splices, objection)


def strip_reraised(lead: Lead, project: Project) -> Iterator[Proposal]:
    """Each `raise` of one stored exception adds to its traceback."""
    for site in culprit_sites(lead, project):
        if isinstance(site.node, ast.Raise) and (error := site.node.exc) and last_name(error):
            splices = site.file.layout.suffix(error, ".with_traceback(None)")
            yield Proposal("strip_traceback", f"raise `{last_name(error)}` with a new traceback", site, splices)


def _shown(site: Site, project: Project) -> str:
    """A traceback that is printed or raised again on some path is a result."""
    files = [site.file, *names.audience(site.file, project)]
    raises = (Site(file, scope, node) for file in files for scope in file.module.scopes for node in scope.statements)
    handler = next(node for node in site.scope.ancestors(site.node) if isinstance(node, ast.ExceptHandler))
    for one in raises:
        if isinstance(one.node, ast.Raise):
            is_new = isinstance(one.node.exc, ast.Call) or last_name(one.node.exc)[:1].isupper()
            is_chained = one.node.cause is not None and not is_none(one.node.cause)
            if one.node in walk(handler) or (one.node.exc and not is_new) or is_chained:
                return f"{one.quote()} may show its traceback"
    showing = (os.path.basename(file.path) for file in files if _SHOWS_TRACEBACKS.search(file.text))
    return first_of(f"{name} prints or reads tracebacks" for name in showing)
