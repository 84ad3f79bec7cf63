"""Where a name is used across the project. Attributes and functions are matched by their last name alone."""

import ast
from collections.abc import Callable, Iterator

from letgo._fix.project import File, Project, Site
from letgo._lint.classes import decorators
from letgo._lint.scopes import Scope
from letgo._lint.syntax import Function, dotted, last_name
from letgo._tracing.liveness import Step
from letgo._tracing.syntax import header


def owner_of(name: str, scope: Scope) -> Scope:
    is_global = any(isinstance(node, ast.Global) and name in node.names for node in scope.statements)
    return (None if is_global else scope.owner(name)) or scope.module.top


def variable_uses(name: str, site: Site, project: Project) -> Iterator[Site]:
    """Every mention of the variable, in any scope that sees it and in any file that imports it."""
    owner = owner_of(name, site.scope)
    for scope in site.file.module.scopes:
        if name in scope.text and name in scope.uses and owner_of(name, scope) is owner:
            yield from (Site(site.file, scope, use) for use in scope.uses[name])
    if not owner.is_function:
        yield from foreign_uses(name, site.file, project)


def foreign_uses(name: str, home: File, project: Project) -> Iterator[Site]:
    """Of a module's global, in the files that name that module."""
    folder, _, stem = home.path.removesuffix(".py").rpartition("/")
    stem = folder.rpartition("/")[2] if stem == "__init__" else stem
    for file, scope in project.mentioning(name, home):
        origins = [origin.split(".") for origin in file.module.imports.values()]
        if file is not home and any(stem in origin or "__main__" in origin for origin in origins):
            aliases = {name, *(alias for alias, origin in file.module.imports.items() if origin.endswith(f".{name}"))}
            for node in scope.parents:
                is_imported = isinstance(node, ast.Name) and (node.id in file.module.imports or not scope.owner(name))
                is_imported &= isinstance(node, ast.Name) and not owner_of(node.id, scope).is_function
                is_member = isinstance(node, ast.Attribute) and dotted(node).partition(".")[0] in file.module.imports
                if last_name(node) in aliases and (is_imported or is_member):
                    yield Site(file, scope, node)


def attribute_uses(name: str, near: File, project: Project) -> Iterator[Site]:
    for file, scope in project.mentioning(name, near):
        found = (node for node in scope.parents if isinstance(node, ast.Attribute) and node.attr == name)
        yield from (Site(file, scope, node) for node in found)


def is_load(use: Site) -> bool:
    """`x += 1` reads too."""
    is_augmented = isinstance(use.parent, ast.AugAssign) and use.parent.target is use.node
    return is_augmented or isinstance(getattr(use.node, "ctx", None), ast.Load)


def function_uses(site: Site, project: Project) -> Iterator[Site]:
    """Mentions of the function that this site is in. A constructor goes by the name of its class."""
    scope, outer = site.scope, site.scope.parent
    assert outer
    if scope.name == "__init__" and outer.parent:
        yield from filter(is_load, variable_uses(outer.name, Site(site.file, outer.parent, outer.node), project))
    if isinstance(outer.node, ast.ClassDef):
        yield from filter(is_load, attribute_uses(scope.name, site.file, project))
    else:
        yield from filter(is_load, variable_uses(scope.name, Site(site.file, outer, scope.node), project))


def call_of(use: Site) -> Site | None:
    return use.at(use.parent) if isinstance(use.parent, ast.Call) and use.parent.func is use.node else None


def callees(call: Site, project: Project) -> Iterator[Site]:
    """The project's functions that it may call, each as the first statement of its body."""
    assert isinstance(call.node, ast.Call)
    name, is_plain = last_name(call.node.func), isinstance(call.node.func, ast.Name)
    for file, scope in project.mentioning(name, call.file) if name else ():
        if scope.name != name or (is_plain and file is not call.file and name not in call.file.module.imports):
            continue
        inner = [scope] if scope.is_function else [one for one in scope.inner.values() if one.name == "__init__"]
        yield from (Site(file, function, function.node.body[0]) for function in inner)


def bound_arguments(call: ast.Call, function: Scope) -> dict[str, ast.expr]:
    assert isinstance(function.node, Function)
    names = [one.arg for one in (*function.node.args.posonlyargs, *function.node.args.args)]
    is_method = function.parent is not None and isinstance(function.parent.node, ast.ClassDef)
    skipped = is_method and "staticmethod" not in decorators(function)
    is_spread = any(isinstance(one, ast.Starred) for one in call.args)
    given = {} if is_spread else dict(zip(names[skipped:], call.args, strict=False))
    known = {*names, *(one.arg for one in function.node.args.kwonlyargs)}
    return given | {one.arg: one.value for one in call.keywords if one.arg and one.arg in known}


def later_steps(site: Site, ends: Callable[[Step], bool]) -> list[Step]:
    """What may run after its statement, up to and with the steps at which `ends` holds."""
    own = [step for step in site.flow.steps if step.statement is site.statement]
    return steps_from([other for step in own for other in (*step.following, *step.handlers)], ends)


def steps_from(first: list[Step], ends: Callable[[Step], bool]) -> list[Step]:
    queue = list(dict.fromkeys(first))
    seen = set(queue)
    for step in queue:
        onward = [other for other in (*step.handlers, *(() if ends(step) else step.following)) if other not in seen]
        seen.update(onward)
        queue += dict.fromkeys(onward)
    return queue


def nodes_of(step: Step) -> Iterator[ast.AST]:
    return (node for part in header(step.statement) for node in ast.walk(part))


def later_uses(name: str, site: Site, project: Project) -> Iterator[Site]:
    """The reads that may see the value which the variable has after this statement."""
    is_own = owner_of(name, site.scope) is site.scope and not isinstance(site.scope.node, ast.ClassDef)
    steps = later_steps(site, lambda step: name in step.binds) if is_own else []
    reached = {step.statement for step in steps if name in step.reads}
    for use in filter(is_load, variable_uses(name, site, project)):
        if not is_own or use.scope is not site.scope or use.statement in reached:
            yield use
