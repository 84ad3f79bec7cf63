"""The one fix that is certain: let go of a local in a finally block, once nothing can read it any more."""

import ast
from collections.abc import Sequence

from letgo._edits.splices import Layout, Splice
from letgo._lint.diagnostics import Release
from letgo._lint.flow import Exit
from letgo._lint.scopes import Scope
from letgo._lint.syntax import Function, Loop, assignments, blocks, dotted

_READ_LOCALS = frozenset({"locals", "vars", "eval", "exec", "dir"})
_EAGER = frozenset({"tuple", "list", "set", "frozenset", "dict", "sorted", "sum", "min", "max", "any", "all"})


def runs_later(use: ast.AST, scope: Scope) -> bool:
    """Whether a node is in a lambda or a lazy generator, which may run after its statement."""
    for outer in scope.ancestors(use):
        consumer = scope.parents[outer]
        eager = isinstance(consumer, ast.Call) and dotted(consumer.func) in _EAGER
        if isinstance(outer, ast.Lambda) or (isinstance(outer, ast.GeneratorExp) and not eager):
            return True
    return False


def plan_release(name: str, scope: Scope, exits: list[Exit], reader: Scope | None = None) -> Release | None:
    """For a value that leaves the function at `exits`. It is of no use if another local has the value there."""
    is_parameter = any(isinstance(node, ast.arg) for node in scope.bindings[name])
    if is_parameter or any(out.held != {name} for out in exits):
        return None
    return release_of([name], scope, [reader] if reader else [])


def release_of(names: Sequence[str], scope: Scope, readers: Sequence[Scope] = ()) -> Release | None:
    """Where to let go of locals. `readers` are inner functions that are known not to run after their last mention."""
    mentioned = [*names, *(reader.name for reader in readers)]
    uses = [use for name in mentioned for use in scope.uses.get(name, [])]
    if _READ_LOCALS & scope.uses.keys() or any(runs_later(use, scope) for use in uses):
        return None
    if any(inner.free.intersection(names) and inner not in readers for inner in scope.inner.values()):
        return None
    bindings = [node for name in mentioned for node in scope.bindings[name]]
    chains = [[node, *scope.ancestors(node)] for node in (*uses, *bindings) if not isinstance(node, ast.arg)]
    if not chains:
        return None
    given = {node.arg for node in bindings if isinstance(node, ast.arg)}
    block = scope.node.body if given else _common_block(chains, scope)
    places = [index for index, statement in enumerate(block) if any(statement in chain for chain in chains)]
    first, *rest = block[places[0] : places[-1] + 1]
    emptying = f"{' = '.join(names)} = None"
    if isinstance(first, Function) and first.name in mentioned:
        # `del` would make other linters call the name undefined inside the function.
        while rest and isinstance(rest[0], Function):
            first, *rest = rest
        return Release(first, rest, emptying)
    unbound = any(isinstance(use.ctx, ast.Del) for use in uses) or any(
        isinstance(node, ast.ExceptHandler) for node in bindings
    )
    if not unbound and given.union(dotted(target) for target, _ in assignments(first)).issuperset(names):
        return Release(first, [first, *rest] if given.issuperset(names) else rest, f"del {', '.join(names)}")
    return Release(first, [first, *rest], emptying)


def _common_block(chains: list[list[ast.AST]], scope: Scope) -> list[ast.stmt]:
    """The innermost block with every mention in it. Not a loop's, since the next turn may read the value."""
    block = scope.node.body
    while True:
        holders = [statement for statement in block if any(statement in chain for chain in chains)]
        if len(holders) > 1 or isinstance(holders[0], Loop | Function | ast.ClassDef):
            return block
        for inner in blocks(holders[0]):
            is_elif = inner and inner[0].col_offset == holders[0].col_offset
            if not is_elif and all(any(statement in chain for statement in inner) for chain in chains):
                block = inner
                break
        else:
            return block


def release_splices(fix: Release, layout: Layout) -> list[Splice]:
    if not fix.block:
        return [layout.after(fix.binding, fix.statement)]
    below = 0 if fix.block[0] is fix.binding else fix.binding.end_lineno or 0  # comments go with the statement below
    return layout.wrap(fix.block, "try:", "finally:", f"\t{fix.statement}", below=below)
