"""An edit that a recipe proposes, before any run has tried it."""

import ast
import re
from collections import defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace

from letgo._edits.splices import Awkward, Splice, spliced
from letgo._fix.project import Project, Site


@dataclass(frozen=True)
class Proposal:
    action: str  # its name in JSON
    title: str
    site: Site
    splices: Sequence[Splice]
    objection: str = ""  # why the source shows it to be unsafe; it is then never run
    alters: tuple[str, ...] = ()  # variables whose contents it is meant to change
    others: tuple["Proposal", ...] = ()  # edits that save only together with this one

    def applied_to(self, project: Project) -> Project:
        splices: dict[str, list[Splice]] = defaultdict(list)
        for part in (self, *self.others):
            splices[part.site.file.path] += part.splices
        return project.with_lines({path: spliced(project.file(path).lines, each) for path, each in splices.items()})

    @property
    def paths(self) -> set[str]:
        return {part.site.file.path for part in (self, *self.others)}


def joined(parts: Sequence[Proposal]) -> Proposal:
    return replace(
        parts[0],
        title="; ".join(dict.fromkeys(part.title for part in parts)),
        objection=first_of(part.objection for part in parts),
        alters=tuple(name for part in parts for name in part.alters),
        others=tuple(other for part in parts for other in (part, *part.others))[1:],
    )


def first_of(reasons: Iterable[str]) -> str:
    return next(filter(None, reasons), "")


def brief(site: Site) -> str:
    """An expression, for a title."""
    text = " ".join(site.file.layout.text_of(site.node).split())  # type: ignore[arg-type]
    return f"`{text if len(text) <= 48 else text[:45] + '...'}`"


def unused_name(wanted: str, site: Site) -> str:
    names = (f"{wanted}{number if number > 1 else ''}" for number in range(1, 1000))
    return next(name for name in names if not re.search(rf"\b{name}\b", site.scope.text))


def spelled(qualified: str, site: Site) -> tuple[str, list[Splice]]:
    """How this file writes a library's name, such as `torch.no_grad`, and the import that it may need for that."""
    module, package = site.file.module, qualified.rpartition(".")[0]
    for alias, origin in module.imports.items():
        owner = site.scope.owner(alias)
        is_bound = owner is not None and all(hasattr(node, "names") for node in owner.bindings[alias])
        if is_bound and f"{qualified}.".startswith(f"{origin}."):
            return alias + qualified.removeprefix(origin), []
    if site.scope.owner(package.partition(".")[0]):
        raise Awkward(f"the name `{package}` means something else here")
    return qualified, [_import(package, site)]


def _import(package: str, site: Site) -> Splice:
    """Beside the file's first imports, in alphabetical order."""
    body, layout = site.file.module.top.node.body, site.file.layout
    head = [node for node in body if node.lineno <= site.line and isinstance(node, ast.Import | ast.ImportFrom)]
    imports = [(getattr(node, "module", None) or node.names[0].name, node) for node in head]
    later = [node for name, node in imports if name >= package and name != "__future__"]
    if later:
        return layout.before(later[0], f"import {package}")
    if imports:
        return layout.after(imports[-1][1], f"import {package}")
    return layout.before(site.statement, f"import {package}")
