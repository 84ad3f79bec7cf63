"""Writes out the edits that `letgo peak` gives as data, and checks each against the whole project."""

import ast
from collections import defaultdict
from collections.abc import Iterator

from letgo._edits.splices import Awkward
from letgo._fix.leads import Lead
from letgo._fix.project import Project, Site
from letgo._fix.proposals import Proposal, joined
from letgo._fix.recipes import no_grad
from letgo._fix.recipes.release import release, release_part
from letgo._fix.recipes.stores import culprit_sites
from letgo._fix.recipes.unread import drop_named
from letgo._fix.recipes.zero_grad import clear_after
from letgo._model.peak import Edit


def drop_fields(lead: Lead, project: Project) -> Iterator[Proposal]:
    """Not storing it at all is better than letting go of it later."""
    expressions = [name for edit in lead.edits if edit.action == "drop" for name in edit.names]
    for expression in dict.fromkeys(expressions) if all(edit.action == "drop" for edit in lead.edits) else ():
        yield from drop_named(expression, culprit_sites(lead, project), project)


def make_edits(lead: Lead, project: Project) -> Iterator[Proposal]:
    """They lower the peak only together, so they are one proposal. Chunking, moving and offloading are a person's."""
    if any(edit.action in ("chunk", "move", "offload") for edit in lead.edits):
        return
    parts: list[Proposal] = []
    released: dict[tuple[Site, bool], list[str]] = defaultdict(list)
    wrapped: list[Site] = []
    for edit in lead.edits:
        site = _site(edit, project)
        if edit.action in ("delete", "set_none"):
            released[site, edit.position == "before"] += edit.names
        elif edit.action == "no_grad" and edit.position == "around" and not edit.call:
            wrapped.append(site)
        else:
            parts += _other_edits(edit, site, project)
    parts += [release(site, list(dict.fromkeys(each)), project, before) for (site, before), each in released.items()]
    parts += [no_grad.around(block, project) for block in _runs(wrapped)]
    if parts:
        yield joined(parts)
    if 0 < len(safe := [part for part in parts if not part.objection]) < len(parts):
        yield joined(safe)


def _other_edits(edit: Edit, site: Site, project: Project) -> Iterator[Proposal]:
    if edit.action == "zero_grad":
        yield clear_after(site, "".join(edit.names[:1]), project)
    elif edit.action == "grad_if_training":
        yield no_grad.only_if_training(site, project)
    elif edit.action == "drop":
        for expression in edit.names:
            stored = [one for one in drop_named(expression, [site], project) if not one.objection]
            yield stored[-1] if stored else release_part(site, expression, project)
    elif edit.call:
        yield no_grad.around_call(site, edit.call, project)
    elif edit.position == "decorate":
        yield no_grad.decorate(site, project)


def _site(edit: Edit, project: Project) -> Site:
    site = project.file(edit.file).site_at(edit.statement.line, edit.statement.column)
    if site is None:
        raise Awkward(f"line {edit.statement.line} has no statement")
    return site


def _runs(sites: list[Site]) -> list[list[Site]]:
    """Statements that follow one another share one `with`."""
    runs: list[list[Site]] = []
    for site in sorted(set(sites), key=lambda site: (site.file.path, site.line)):
        above = site.block[: site.block.index(site.statement)][-1:]
        if runs and [runs[-1][-1].statement] == above:
            runs[-1].append(site)
        elif not runs or site.node not in ast.walk(runs[-1][-1].node):
            runs.append([site])
    return runs
