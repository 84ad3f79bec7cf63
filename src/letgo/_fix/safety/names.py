"""Where a name is used across the project. Attributes and functions are matched by their last name alone."""

import ast
from collections.abc import Callable, Iterator

from letgo._fix.project import File, Project, Site
from letgo._lint.classes import decorators
from letgo._lint.scopes import Scope
from letgo._lint.syntax import Function, dotted, last_name, parameters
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


def importers(home: File, project: Project) -> list[File]:
    """The other files that name this module."""
    folder, _, stem = home.path.removesuffix(".py").rpartition("/")
    is_package = stem == "__init__"
    stem = folder.rpartition("/")[2] if is_package else stem
    found = [file for text in ("import __main__", "from __main__") for file in project.files_with(text, home)]
    found += [file for file in project.files_with("from .", home) if is_package and file.path.startswith(f"{folder}/")]
    for file in project.files_with(stem, home):
        if f".{stem}." in file.text or any(stem in origin.split(".") for origin in file.module.imports.values()):
            found.append(file)
    return [file for file in dict.fromkeys(found) if file is not home]


def audience(home: File, project: Project) -> list[File]:
    """The files that import it, directly or through its package's `__init__.py`."""
    queue, found = [home], list[File]()
    for source in queue:
        new = [file for file in importers(source, project) if file not in (home, *found)]
        found += new
        queue += [file for file in new if file.path.endswith("/__init__.py")]
    return found


def foreign_uses(name: str, home: File, project: Project) -> Iterator[Site]:
    """Of a module's global, under any name. A file that imports it passes it on to those that import that file."""
    return project.remembered(_foreign_uses, name, home)


def _foreign_uses(project: Project, name: str, home: File) -> Iterator[Site]:
    queue = [(name, home)]
    for known, source in queue:
        for file in (file for file in importers(source, project) if file is not home):
            imports = file.module.imports
            aliases = {alias for alias, origin in imports.items() if origin.endswith(f".{known}")}
            aliases |= {known} if "*" in imports else set()
            queue += [(alias, file) for alias in sorted(aliases) if (alias, file) not in queue]
            for scope in file.module.mentioning(known, *aliases) if known in file.text else ():
                for node in scope.parents:
                    is_member = isinstance(node, ast.Attribute) and dotted(node).partition(".")[0] in imports
                    if (is_member and last_name(node) == known) or _is_imported(node, aliases, scope):
                        yield Site(file, scope, node)


def _is_imported(node: ast.AST, aliases: set[str], scope: Scope) -> bool:
    if not isinstance(node, ast.Name) or node.id not in aliases:
        return False
    owner = owner_of(node.id, scope)
    return not owner.is_function or any(isinstance(one, ast.ImportFrom) for one in owner.bindings[node.id])


def global_readers(file: File) -> Iterator[Site]:
    """The places in its functions that may read any of a file's globals."""
    for scope in file.module.scopes[1:]:
        yield from (Site(file, scope, use) for name in ("globals", "eval", "exec") for use in scope.uses.get(name, ()))


def attribute_uses(name: str, near: File, project: Project) -> Iterator[Site]:
    return project.remembered(_attribute_uses, name, near)


def _attribute_uses(project: Project, name: str, near: File) -> Iterator[Site]:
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


def called_name(call: Site) -> str:
    """Its last name, as it was before any `import ... as`."""
    function = getattr(call.node, "func", None)
    return call.scope.qualified(function).rpartition(".")[2] or last_name(function)


def parameter_uses(call: Site, argument: ast.AST, project: Project) -> Iterator[Site]:
    """The reads of each parameter of the project's functions that this argument may fill."""
    assert isinstance(call.node, ast.Call)
    for callee in callees(call, project):
        assert isinstance(callee.scope.node, Function)
        given = bound_arguments(call.node, callee.scope)
        filled = [name for name, value in given.items() if value is argument]
        for name in filled or [one.arg for one in parameters(callee.scope.node) if one.arg not in (*given, "self")]:
            yield from filter(is_load, variable_uses(name, callee, project))


def reached(call: Site, project: Project) -> list[Site]:
    """The project's functions that it may lead to, through any number of calls."""
    queue, seen, found = [call], set(), dict[Site, None]()
    for one in queue:
        # A plain name means what its file says, and an attribute is the same in all.
        key = called_name(one), one.file if isinstance(getattr(one.node, "func", None), ast.Name) else None
        for callee in callees(one, project) if key not in seen else ():
            queue += map(callee.at, callee.scope.calls if callee not in found else ())
            found[callee] = None
        seen.add(key)
    return list(found)


def callees(call: Site, project: Project) -> Iterator[Site]:
    """The project's functions that it may call, each as the first statement of its body."""
    assert isinstance(call.node, ast.Call)
    name, is_plain = called_name(call), isinstance(call.node.func, ast.Name)
    is_imported = not {dotted(call.node.func), "*"}.isdisjoint(call.file.module.imports)
    for file, scope in project.defining(name, call.file) if name else ():
        if is_plain and file is not call.file and not is_imported:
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
