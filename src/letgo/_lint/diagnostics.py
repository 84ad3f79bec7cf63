"""What a rule is, what it finds, and how that is told to the user."""

import ast
from collections.abc import Callable, Iterable
from dataclasses import dataclass

from letgo._lint.scopes import Module

UNREADABLE = "LG000"


@dataclass(frozen=True)
class Release:
    """A fix: run `statement` once `block` is over, however it ends."""

    binding: ast.stmt
    block: list[ast.stmt]
    statement: str


@dataclass(frozen=True)
class Hit:
    node: ast.expr | ast.stmt
    message: str
    fix: Release | None = None
    part: ast.expr | None = None  # what to point at, where the node has several lines

    @property
    def line(self) -> int:
        return (self.part or self.node).lineno


@dataclass(frozen=True)
class Rule:
    code: str
    name: str
    summary: str
    find: Callable[[Module], Iterable[Hit]]


@dataclass(frozen=True, order=True)
class Diagnostic:
    file: str
    cell: int  # counts from 1 in a notebook; 0 elsewhere
    line: int  # in the cell, if there is one
    rule: str
    message: str
    file_line: int  # in the file as stored, which for a notebook is JSON
    fixable: bool = False
