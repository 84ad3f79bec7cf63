"""Containers that keep more than their users can see: all of a history, dead keys, a module's globals."""

import ast
from collections.abc import Iterator
from pathlib import Path

from letgo._fix.leads import Lead
from letgo._fix.project import Project, Site
from letgo._fix.proposals import Proposal, brief, spelled
from letgo._fix.recipes.stores import culprit_sites, stores_of
from letgo._fix.safety import names
from letgo._fix.safety.readers import is_own_container, read_by_name
from letgo._lint.syntax import assignments, dotted, last_name, walk


def keep_recent(lead: Lead, project: Project) -> Iterator[Proposal]:
    """A list of which only the end is ever read."""
    for site in culprit_sites(lead, project):
        match site.node:
            case ast.Expr(ast.Call(ast.Attribute(box, "append"))) if dotted(box):
                depths = [_depth(use) for use in _uses(site.at(box), project)]
                if None not in depths and (depth := max(filter(None, depths), default=0)):
                    code = f"del {dotted(box)}[:-{depth}]"
                    title = f"`{code}`: nothing reads further back"
                    splices = [site.file.layout.after(site.statement, code)]
                    is_own = is_own_container(site.at(box), project)
                    objection = read_by_name(site.at(box), project) or "other code made the list" * (not is_own)
                    yield Proposal("trim", title, site, splices, objection, (last_name(box),))


def weaken_keys(lead: Lead, project: Project) -> Iterator[Proposal]:
    """A table that is only looked up, by keys that compare by identity: a dead key's entry cannot be found again."""
    kind = next((cut.target for cut in lead.cuts if cut.via == "key"), "")
    table = {"Tensor": "torch.utils.weak.WeakTensorKeyDictionary", "function": "weakref.WeakKeyDictionary"}.get(kind)
    for site in culprit_sites(lead, project) if table else ():
        for store in stores_of(site):
            if not table or not isinstance(store.target.node, ast.Subscript):
                continue
            uses = _uses(site.at(store.target.node.value), project)
            made = [use.at(value) for use in uses for target, value in assignments(use.parent) if target is use.node]
            if len(made) == 1 and ast.unparse(made[0].node) in ("{}", "dict()"):
                name, imports = spelled(table, made[0])
                other = next((use for use in uses if not _is_lookup(use)), None)
                objection = f"{other.quote()} may see entries whose keys are dead" if other else ""
                splices = [*imports, made[0].file.layout.replace(made[0].node, f"{name}()")]  # type: ignore[arg-type]
                yield Proposal("weak_keys", "hold the table's keys weakly", made[0], splices, objection)


def copy_used_globals(lead: Lead, project: Project) -> Iterator[Proposal]:
    """For a library that compiles a function from its source: it can need only the names in that source."""
    for site in culprit_sites(lead, project):
        for node in walk(site.node):
            is_copied = isinstance(site.scope.parents.get(node), ast.Dict) or (
                dotted(getattr(site.scope.parents.get(node), "func", None)) == "dict"
            )
            if isinstance(node, ast.Attribute) and node.attr == "__globals__" and dotted(node) and is_copied:
                (find, imports), (source, more) = spelled("re.findall", site), spelled("inspect.getsource", site)
                table, words = dotted(node), f'{find}(r"\\w+", {source}({dotted(node.value)}))'
                code = f"{{name: {table}[name] for name in {words} if name in {table}}}"
                splices = [*more, *imports, site.file.layout.replace(node, code)]
                beside = Path(site.file.path).parent.glob("*.py")
                has_source = any(b"getsource" in path.read_bytes() for path in beside)
                objection = "the function's source may not be available" * (not has_source)
                title = f"copy only the names of {brief(site.at(node))} that the function mentions"
                yield Proposal("copy_used", title, site.at(node), splices, objection)


def _uses(box: Site, project: Project) -> list[Site]:
    if isinstance(box.node, ast.Name):
        is_own = all(
            isinstance(node, ast.Name) for node in names.owner_of(box.node.id, box.scope).bindings.get(box.node.id, ())
        )
        return list(names.variable_uses(box.node.id, box, project)) if is_own else []
    return list(names.attribute_uses(last_name(box.node), box.file, project)) if dotted(box.node) else []


def _depth(use: Site) -> int | None:
    """How far back from the end this use may look. None if it may see more."""
    match use.parent:
        case ast.Attribute(_, "append" | "clear") | ast.If() | ast.UnaryOp(ast.Not()):
            return 0
        case ast.Assign([target], ast.List([])) | ast.AnnAssign(target, _, ast.List([])) if target is use.node:
            return 0
        case ast.Subscript(box, ast.Slice(index, None, None) | index, ast.Load()) if box is use.node:
            match index:
                case ast.UnaryOp(ast.USub(), ast.Constant(int(depth))) if depth > 0:
                    return depth
    return None


def _is_lookup(use: Site) -> bool:
    match use.parent:
        case ast.Subscript(box) | ast.Compare(_, [ast.In() | ast.NotIn()], [box]) | ast.Assign([box]):
            return box is use.node
        case ast.Attribute(_, "get" | "pop" | "setdefault" | "clear"):
            return True
    return False
