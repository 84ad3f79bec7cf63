"""Answers questions about sites: whose line, which statement, under which module."""

import ast
from bisect import bisect_right
from collections.abc import Callable, Hashable, Sequence
from functools import cache, cached_property
from typing import Generic, TypeVar

from letgo._model.history import Frame
from letgo._model.lifetimes import OPERATOR, ROOT, Recording, Site
from letgo._model.peak import Extent
from letgo._model.places import library_of
from letgo._model.stacks import is_plumbing
from letgo._model.waste import NOWHERE
from letgo._tracing.liveness import Scope, Source, Step

T = TypeVar("T", bound=Hashable)
Function = tuple[str, str]  # its file and qualified name

_INLINE = ("<listcomp>", "<setcomp>", "<dictcomp>", "<genexpr>")


class Places:
    def __init__(self, recording: Recording) -> None:
        self.sites = recording.sites
        self._texts = recording.sources
        self._sources: dict[str, Source] = {}
        self._frames: dict[Function, list[int]] = {}
        # A program that is all in an installed package has no other code to call its own.
        has_own = any(_is_line(site) and not library_of(site.file) for site in self.sites)
        self.is_own: Callable[[str], bool] = cache(
            lambda file: bool(file) and not is_plumbing(file) and not (has_own and library_of(file))
        )

    def innermost(self, matches: Callable[[Site], bool]) -> list[int]:
        """For each site, the innermost one of its stack that matches, or ROOT."""
        found = [ROOT]
        for number, site in enumerate(self.sites[1:], 1):
            found.append(number if matches(site) else found[site.parent])
        return found

    @cached_property
    def line(self) -> list[int]:
        """The innermost frame that is not PyTorch's or Python's own."""
        return self.innermost(_is_line)

    @cached_property
    def own_line(self) -> list[int]:
        """The innermost frame of the user's code."""
        return self.innermost(lambda site: _is_line(site) and self.is_own(site.file))

    @cached_property
    def module_call(self) -> list[int]:
        return self.innermost(lambda site: bool(site.module))

    @cached_property
    def backward(self) -> list[int]:
        return self.innermost(lambda site: site.function == "_engine_run_backward" and is_plumbing(site.file))

    @cached_property
    def optimizer(self) -> list[int]:
        """PyTorch wraps the `step` of every optimizer, whoever wrote it."""
        return self.innermost(lambda site: site.function.startswith("Optimizer.profile_hook_step"))

    def frames_of(self, function: Function) -> list[int]:
        if function not in self._frames:
            self._frames[function] = self.innermost(lambda site: (site.file, site.function) == function)
        return self._frames[function]

    def stack(self, site: int) -> list[int]:
        """Innermost first."""
        found = []
        while site != ROOT:
            found.append(site)
            site = self.sites[site].parent
        return found

    def frame(self, site: int) -> Frame:
        return Frame(self.sites[site].file, self.sites[site].line, self.sites[site].function) if site else NOWHERE

    def best_frame(self, site: int) -> Frame:
        return self.frame(self.own_line[site] or self.line[site])

    def function(self, site: int) -> Function:
        return self.sites[site].file, self.sites[site].function

    def work(self, site: int) -> str:
        """The autograd node that was running, or else the operator."""
        names = [self.sites[at].function for at in self.stack(site)[:2] if self.sites[at].flags & OPERATOR]
        return names[-1].rpartition("::")[2] if names else ""

    def source(self, file: str) -> Source:
        if file not in self._sources:
            self._sources[file] = Source(self._texts.get(file, ""))
        return self._sources[file]

    def scope(self, frame: Frame) -> Scope | None:
        return self.source(frame.file).scope_of(frame.function, frame.line)

    def step(self, frame: Frame) -> Step | None:
        scope = self.scope(frame)
        return scope.step_at(frame.line) if scope else None

    def statement(self, site: int) -> Frame:
        """The frame, at the first line of its statement."""
        frame = self.frame(site)
        step = self.step(frame)
        return frame._replace(line=step.statement.lineno) if step else frame


class Runs(Generic[T]):
    """Splits the moments into stretches that have one key, such as the statement that is running."""

    def __init__(self, sites: Sequence[int], key_of: Callable[[int], T]) -> None:
        keys = {site: key_of(site) for site in set(sites)}
        self.starts: list[int] = []
        self.keys: list[T] = []
        for moment, site in enumerate(sites):
            if not self.keys or keys[site] != self.keys[-1]:
                self.starts.append(moment)
                self.keys.append(keys[site])
        self.ends = [*self.starts[1:], len(sites)]

    def at(self, moment: int) -> int:
        return max(bisect_right(self.starts, moment) - 1, 0)


def extent(node: ast.stmt | ast.expr) -> Extent:
    return Extent(node.lineno, node.col_offset, node.end_lineno or node.lineno, node.end_col_offset or 0)


def _is_line(site: Site) -> bool:
    return not site.flags & OPERATOR and not is_plumbing(site.file) and not site.function.endswith(_INLINE)
