"""An autograd Function's output, saved through `save_for_backward` and not as an attribute of `ctx`."""

import ast
from collections.abc import Iterator

from letgo._fix.leads import Lead
from letgo._fix.project import Project
from letgo._fix.proposals import Proposal
from letgo._fix.recipes.stores import culprit_sites
from letgo._fix.safety import names
from letgo._lint.syntax import dotted


def save_output(lead: Lead, project: Project) -> Iterator[Proposal]:
    for site in culprit_sites(lead, project):
        match site.node, site.scope.parent:
            case ast.Assign([ast.Attribute(ast.Name(context), name) as target], value), kind if kind and kind.parent:
                layout, uses = site.file.layout, names.attribute_uses(name, site.file, project)
                own = [use for use in uses if use.scope.parent is kind and use.node is not target]
                splices = [layout.replace(site.statement, f"{context}.save_for_backward({layout.text_of(value)})")]
                for use in own:
                    assert isinstance(use.node, ast.Attribute)
                    splices.append(layout.replace(use.node, f"{dotted(use.node.value)}.saved_tensors[0]"))
                is_simple = "save_for_backward" not in kind.text and site.statement in site.scope.node.body
                is_simple &= all(use.scope.name == "backward" and isinstance(use.node.ctx, ast.Load) for use in own)  # type: ignore[attr-defined]
                objection = "the class saves other tensors, or uses the attribute elsewhere" * (not is_simple)
                title = f"keep `{context}.{name}` through `save_for_backward`"
                yield Proposal("save_for_backward", title, site, splices, objection)
