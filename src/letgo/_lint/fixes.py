"""The one fix that is certain: let go of a local in a finally block, once nothing can read it any more."""

import ast
import re

from letgo._lint.diagnostics import Release, Unreadable
from letgo._lint.flow import Exit
from letgo._lint.scopes import Scope
from letgo._lint.sources import parse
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
    """Where to let go of a local. `reader` is an inner function that is known not to run after the last mention."""
    uses = scope.uses.get(name, [])
    if any(out.held != {name} for out in exits) or _READ_LOCALS & scope.uses.keys():
        return None
    if any(name in inner.free and inner is not reader for inner in scope.inner.values()):
        return None
    if any(runs_later(use, scope) for use in uses) or any(isinstance(n, ast.arg) for n in scope.bindings[name]):
        return None
    chains = [[node, *scope.ancestors(node)] for node in (*uses, *scope.bindings[name])]
    block = _common_block(chains, scope)
    places = [index for index, statement in enumerate(block) if any(statement in chain for chain in chains)]
    first, *rest = block[places[0] : places[-1] + 1]
    if isinstance(first, Function) and first.name == name:
        # `del` would make other linters call the name undefined inside the function.
        return Release(first, rest, f"{name} = None")
    unbound = any(isinstance(use.ctx, ast.Del) for use in uses) or any(
        isinstance(node, ast.ExceptHandler) for node in scope.bindings[name]
    )
    if not unbound and any(dotted(target) == name for target, _ in assignments(first)):
        return Release(first, rest, f"del {name}")
    return Release(first, [first, *rest], f"{name} = None")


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


def apply_release(fix: Release, lines: list[str]) -> list[str] | None:
    """The file's lines with the fix made, or None where its layout does not allow that."""
    head = (fix.block or [fix.binding])[0]
    start, end = _first_line(head) - 1, (fix.block or [fix.binding])[-1].end_lineno or 0
    margin = _margin(lines[start])
    if len(margin) != head.col_offset:  # after a semicolon, or on the line of its `if`
        return None
    newline = lines[start - 1][len(lines[start - 1].rstrip("\r\n")) :]
    if fix.block and head is not fix.binding:
        start = fix.binding.end_lineno or start  # comments go with the statement below them
    while fix.block and not lines[start].strip():
        start += 1
    body = [line if line.endswith(("\r", "\n")) else line + newline for line in lines[start:end]]
    if fix.block:
        step = _step(margin, lines[:start])
        literal = _string_lines(fix.block, lines)
        body = [
            margin + step + line[len(margin) :]
            if line.strip() and line.startswith(margin) and n not in literal
            else line
            for n, line in enumerate(body, start + 1)
        ]
        new = [f"{margin}try:{newline}", *body, f"{margin}finally:{newline}", f"{margin}{step}{fix.statement}{newline}"]
    else:
        new = [*body, f"{margin}{fix.statement}{newline}"]
    return [*lines[:start], *new, *lines[end:]] if _says_the_same(new, fix) else None


def _says_the_same(new: list[str], fix: Release) -> bool:
    """Whether the new text parses to the old statements and the release, and to nothing else."""
    try:
        holder = parse("".join(["if True:\n", *new])).body
    except Unreadable:
        return False
    release = ast.parse(fix.statement).body
    wanted = [ast.Try(fix.block, [], [], release)] if fix.block else [fix.binding, *release]
    found = [statement for block in blocks(holder[0]) for statement in block]
    return len(holder) == 1 and list(map(ast.dump, found)) == list(map(ast.dump, wanted))


def _first_line(statement: ast.stmt) -> int:
    return min(node.lineno for node in (statement, *getattr(statement, "decorator_list", ())))


def _margin(line: str) -> str:
    return line[: len(line) - len(line.lstrip(" \t"))]


def _step(margin: str, above: list[str]) -> str:
    """One level of indentation, as the file has it here."""
    code = (line for line in reversed(above) if line.strip() and not line.lstrip().startswith("#"))
    outer = next((found for line in code if len(found := _margin(line)) < len(margin) and ":" in line), "")
    return margin[len(outer) :]


def _string_lines(block: list[ast.stmt], lines: list[str]) -> set[int]:
    """Lines that begin inside a string, where indentation would change the text."""
    found: set[int] = set()
    for node in (node for statement in block for node in ast.walk(statement)):
        if isinstance(node, ast.Constant | ast.JoinedStr) and node.end_lineno:
            text = "".join(lines[node.lineno - 1 : node.end_lineno])
            if re.search(r"'''|\"\"\"|\\[\r\n]", text):
                found.update(range(node.lineno + 1, node.end_lineno + 1))
    return found
