"""A file's scopes, and what each name in them means. Expressions are indexed only when a rule asks, for speed."""

import ast
import re
from collections import defaultdict
from collections.abc import Iterator
from functools import cached_property

from letgo._lint.syntax import (
    Comprehension,
    Definition,
    Function,
    assignments,
    blocks,
    children,
    dotted,
    names_in,
    parameters,
    walk,
)


class Module:
    def __init__(self, tree: ast.Module, lines: list[str], interactive: bool = False) -> None:
        self.lines = lines
        self.text = "".join(lines)
        self.interactive = interactive
        self.imports: dict[str, str] = {}
        self.top = Scope(tree, None, self)
        self.scopes = [self.top]
        for scope in self.scopes:
            for statement in scope.statements:
                if isinstance(statement, Definition):
                    scope.inner[statement] = Scope(statement, scope, self)
                    self.scopes.append(scope.inner[statement])
                elif isinstance(statement, ast.Import | ast.ImportFrom):
                    self.imports.update(_imported(statement))
        self.functions = [scope for scope in self.scopes if isinstance(scope.node, Function)]
        self.classes = [scope for scope in self.scopes if isinstance(scope.node, ast.ClassDef)]

    def mentioning(self, *fragments: str) -> list["Scope"]:
        """The scopes whose text has one of the fragments, or a name that one was imported as."""
        aliases = [name for name, origin in self.imports.items() if origin.rpartition(".")[2] in fragments]
        pattern = re.compile("|".join(re.escape(text) for text in (*fragments, *aliases) if text in self.text))
        return [scope for scope in self.scopes if pattern.search(scope.text)] if pattern.pattern else []


class Scope:
    """A module, class or function. Lambdas and comprehensions count as part of the scope they are in."""

    def __init__(self, node: ast.Module | Definition, parent: "Scope | None", module: Module) -> None:
        self.node, self.parent, self.module = node, parent, module
        self.name: str = getattr(node, "name", "")
        self.is_function = isinstance(node, Function)
        self.inner: dict[ast.stmt, Scope] = {}
        self.statements: list[ast.stmt] = []
        pending = node.body[::-1]
        while pending:
            self.statements.append(statement := pending.pop())
            if (hasattr(statement, "body") and not isinstance(statement, Definition)) or hasattr(statement, "cases"):
                pending.extend(reversed([inner for block in blocks(statement) for inner in block]))

    @property
    def text(self) -> str:
        if isinstance(self.node, ast.Module):
            return self.module.text
        return "".join(self.module.lines[self.node.lineno - 1 : self.node.end_lineno])

    @cached_property
    def parents(self) -> dict[ast.AST, ast.AST]:
        """Every node of the scope, with the node that it is in."""
        found: dict[ast.AST, ast.AST] = dict.fromkeys(self.node.body, self.node)
        pending: list[ast.AST] = list(self.node.body)
        while pending:
            node = pending.pop()
            for child in children(node):
                found[child] = node
                pending.append(child)
        return found

    @cached_property
    def calls(self) -> list[ast.Call]:
        return [node for node in self.parents if isinstance(node, ast.Call)]

    @cached_property
    def uses(self) -> dict[str, list[ast.Name]]:
        found = defaultdict(list)
        for node in self.parents:
            if isinstance(node, ast.Name) and not self._is_private(node):
                found[node.id].append(node)
        return dict(found)

    @cached_property
    def shared(self) -> set[str]:
        """Names declared global or nonlocal."""
        return {name for node in self.statements if isinstance(node, ast.Global | ast.Nonlocal) for name in node.names}

    @cached_property
    def bindings(self) -> dict[str, list[ast.AST]]:
        """The scope's own names, each with the nodes that bind it."""
        found: dict[str, list[ast.AST]] = defaultdict(list)
        for parameter in parameters(self.node) if isinstance(self.node, Function) else ():
            found[parameter.arg].append(parameter)
        for name, uses in self.uses.items():
            found[name].extend(use for use in uses if isinstance(use.ctx, ast.Store))
        for node in self.parents:
            if isinstance(node, Definition | ast.ExceptHandler | ast.MatchAs | ast.MatchStar) and node.name:
                found[node.name].append(node)
            elif isinstance(node, ast.Import | ast.ImportFrom):
                for name in _imported(node):
                    found[name].append(node)
        return {name: nodes for name, nodes in found.items() if nodes and name not in self.shared}

    @cached_property
    def free(self) -> set[str]:
        """Names that this scope, or one inside it, takes from outside."""
        inherited = {name for scope in self.inner.values() for name in scope.free}
        found = (set(self.uses) - set(self.bindings)) | inherited.difference(self.bindings if self.is_function else ())
        return found.difference(*(node.names for node in self.statements if isinstance(node, ast.Global)))

    def ancestors(self, node: ast.AST) -> Iterator[ast.AST]:
        while (node := self.parents[node]) is not self.node:
            yield node

    def statement_of(self, node: ast.AST) -> ast.stmt:
        return next(outer for outer in (node, *self.ancestors(node)) if isinstance(outer, ast.stmt))

    def owner(self, name: str) -> "Scope | None":
        """The scope whose variable `name` is, as seen from here."""
        scope: Scope | None = self
        while scope:
            if (scope is self or not isinstance(scope.node, ast.ClassDef)) and name in scope.bindings:
                return scope
            scope = scope.parent
        return None

    def values(self, name: str) -> list[ast.expr | None]:
        """What is assigned to one of the scope's own names. None stands for any other way to bind it."""
        found: list[ast.expr | None] = []
        for node in self.bindings.get(name, ()):
            pairs = assignments(self.statement_of(node)) if isinstance(node, ast.Name) else ()
            found.append(next((value for target, value in pairs if target is node), None))
        return found

    def qualified(self, node: ast.AST | None) -> str:
        """A dotted name with its import spelled out: `F.relu` is `torch.nn.functional.relu`."""
        root, dot, rest = dotted(node).partition(".")
        return self.module.imports.get(root, root) + dot + rest

    def refers_to(self, node: ast.AST, *names: str) -> bool:
        """Whether this is one of the named library objects, and not something of the file's with the same name."""
        if self.qualified(node) not in names:
            return False
        root = dotted(node).partition(".")[0]
        owner = self.owner(root)
        return owner is None or any(isinstance(node, ast.Import | ast.ImportFrom) for node in owner.bindings[root])

    def _is_private(self, use: ast.Name) -> bool:
        """Whether the name belongs to a lambda or a comprehension."""
        for outer in self.ancestors(use):
            if isinstance(outer, ast.stmt):
                break
            if isinstance(outer, ast.Lambda):
                if any(use.id == given.arg for given in parameters(outer)) and use not in walk(outer.args):
                    return True
            elif isinstance(outer, Comprehension) and any(use.id in names_in(c.target) for c in outer.generators):
                return use not in walk(outer.generators[0].iter)
        return False


def _imported(node: ast.Import | ast.ImportFrom) -> dict[str, str]:
    if isinstance(node, ast.ImportFrom):
        package = "." * node.level + (node.module or "")
        return {alias.asname or alias.name: f"{package}.{alias.name}" for alias in node.names}
    roots = [(alias, alias.name.partition(".")[0]) for alias in node.names]
    return {alias.asname or root: alias.name if alias.asname else root for alias, root in roots}
