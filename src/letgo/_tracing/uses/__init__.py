"""Reads the program's source for what it does with memory that grows. It needs the live process."""

import ast
import sys
from collections.abc import Iterable, Sequence
from functools import cached_property
from itertools import dropwhile, takewhile
from types import ModuleType

from letgo._capture import _heap
from letgo._capture.labels import loaded
from letgo._capture.stacks import Activation, main_thread, read_stacks
from letgo._model.places import OWN_FOLDER, library_of
from letgo._model.report import Culprit
from letgo._model.suspect import Reference, Suspect
from letgo._model.use import Reads, Use, length_at
from letgo._tracing.bytecode import NAMED
from letgo._tracing.probes import Pointer, pointers_at
from letgo._tracing.sources import Sources, parse
from letgo._tracing.syntax import name_of
from letgo._tracing.uses import flow
from letgo._tracing.uses.limits import limit_of
from letgo._tracing.uses.mentions import FUNCTIONS, Place, SourceFile, attribute, binds, keyed, parameters, variable
from letgo._tracing.uses.reads import (
    fills_in,
    is_building,
    is_dropped_result,
    is_serialized,
    is_used_after,
    reads_of,
    with_aliases,
)
from letgo._tracing.uses.values import Values, class_names

_MAX_SUSPECTS, _MAX_FILES = 12, 16
_MAPPINGS = ("dict", "defaultdict", "OrderedDict")


def uses_of(suspects: Sequence[Suspect]) -> dict[str, Use]:
    """By fingerprint."""
    rooted = [s for s in suspects if s.shape == "rooted" and any(r.cut for r in s.path)][:_MAX_SUSPECTS]
    program = _Program([r.holder.address for s in rooted for r in _up_to_cut(s) if r.via == "attribute"])
    return {suspect.fingerprint: program.use_of(suspect) for suspect in rooted}


def use_of_ownerless(lines: Sequence[Culprit]) -> Use:
    """For memory with no holder, from the lines that allocate it."""
    return Use("later" if _Program([]).is_building(lines) else "unknown")


def _up_to_cut(suspect: Suspect) -> Sequence[Reference]:
    return suspect.path[: 1 + next(at for at, reference in enumerate(suspect.path) if reference.cut)]


class _Program:
    def __init__(self, holders: list[int]) -> None:
        self._holders, self._sources = pointers_at(holders), Sources(live=True)
        self._files: dict[str, SourceFile | None] = {}

    def use_of(self, suspect: Suspect) -> Use:
        way = _up_to_cut(suspect)
        named = {at: self._mentions(r) for at, r in enumerate(way) if r.via in NAMED and _is_name(r.name)}
        if not named:
            return Use()
        fresh = tuple(way[at].name for at, mentions in named.items() if _is_fresh(mentions))
        last = max(named)
        mentions = _entries(with_aliases(named[last]), way[last + 1 : -1])
        limit = self._limit(way, last, mentions)
        # The program may add to an object whose insides are a library's, as with `frame = concat([frame, rows])`.
        own = [each for each in mentions if _is_users(each.file.name)]
        if not fills_in(own) and way[-1].via in NAMED:
            own = next((m for m in named.values() if any(each.is_store for each in fills_in(m))), own)
            own = [each for each in own if _is_users(each.file.name)]
        if not fills_in(own):
            return Use(self._library_reads(suspect.path, named[last]), limit is not None, limit or 0, fresh=fresh)
        reads = reads_of(own, way[-1].source.label.type in _MAPPINGS, {r.name for r in suspect.path[len(way) :]})
        if reads == "never" and any(is_serialized(self._with_self(way[at], named[at])) for at in named):
            reads = "later"
        if reads == "never" and not _is_private(way[last], named[last]):
            reads = "unknown"
        return Use(reads, limit is not None, limit or 0, self._is_never_backward(own), fresh)

    def is_building(self, lines: Sequence[Culprit]) -> bool:
        if not lines:  # a capture by time falls into the call that takes the time
            in_library = not all(map(_is_users_call, self._calls[-len(self._driving) - 1 :]))
            return bool(self._driving) and in_library and is_building(self._driving)
        line = next((line for line in lines if _is_users(line.file)), None)
        if not (line and (file := self._file(line.file)) and (statement := file.statement_at(line.line))):
            return False
        if statement in self._driving[-1:]:
            return is_building(self._driving)
        # Its callers are not known, and one of them may repeat it.
        return (statement.outer_loop is not None or statement.scope is file.tree) and is_building([statement])

    def _with_self(self, reference: Reference, mentions: Sequence[Place]) -> list[Place]:
        """For an attribute, also the mentions of `self` in its classes."""
        classes = {(each.file, each.enclosing(ast.ClassDef)) for each in mentions if reference.via == "attribute"}
        names = (Place(file, node) for file, owner in classes if owner for node in ast.walk(owner))
        return [*mentions, *(each for each in names if name_of(each.node) == "self")]

    def _limit(self, way: Sequence[Reference], last: int, mentions: Sequence[Place]) -> int | None:
        cut, holder = way[-1], self._holders.get(way[last].holder.address)
        if len(way) - last > 2 and way[-2].via == "value":  # as in an optimizer's state
            home = self._file(way[last].holder.label.file)
            mentions = [*mentions, *with_aliases(keyed(home, way[-2].name) if home else [])]
        return limit_of(mentions, length_at(cut), Values(holder, [call.code for call in self._calls], self._globals))

    def _library_reads(self, path: Sequence[Reference], mentions: Sequence[Place]) -> Reads:
        """A callback is never the result that the program asked for."""
        labels = [reference.target.label for reference in path]
        if any(label.role == "function" or label.type in ("method", "partial") for label in labels):
            return "unknown"
        root = path[0]
        if not self._driving or root.holder.label.role == "root":
            return "unknown"
        if library_of(root.holder.label.file):  # a function's locals are the working memory of one call
            is_working = root.holder.label.role == "running" and not is_dropped_result(self._driving, mentions)
            return "result" if is_working else "unknown"
        return "result" if is_used_after(self._driving, root.name, root.via == "global") else "unknown"

    def _is_never_backward(self, mentions: Sequence[Place]) -> bool:
        """A graph is often walked far from where it is kept, so any sign of that settles it."""
        called_back = {place.scope for place in self._running} - {place.scope for place in self._driving}
        if any(fill.scope in called_back for fill in fills_in(mentions)):
            return False  # what the library does with the function's result cannot be read
        names = self._users_files("backward") | self._users_files("grad")
        files = [file for name in sorted(names)[:_MAX_FILES] if (file := self._file(name))]
        return not flow.may_reach_backward((*mentions, *self._running), files)

    @cached_property
    def _calls(self) -> list[Activation]:
        """Of every thread, innermost first. The main thread's come last."""
        stacks = sorted(read_stacks().items(), key=lambda item: item[0] == main_thread())
        calls = (call for _, stack in stacks for call in stack)
        return [call for call in calls if not call.code.co_filename.startswith(OWN_FOLDER)]

    @cached_property
    def _globals(self) -> dict[str, Pointer]:
        """By file."""
        modules = loaded("sys").get("modules", sys.modules)
        tables = [vars(module) for module in list(modules.values()) if type(module) is ModuleType]
        named = {file: Pointer(*_heap.pointer(each)) for each in tables if type(file := each.get("__file__")) is str}
        return named | {call.code.co_filename: Pointer(*call.globals) for call in self._calls}

    @cached_property
    def _running(self) -> list[Place]:
        """The statements that the program's own code is in."""
        return self._statements(call for call in self._calls if _is_users_call(call))

    @cached_property
    def _driving(self) -> list[Place]:
        """Of those, the ones that no library called back, outermost first."""
        calls = dropwhile(lambda call: not _is_users_call(call), reversed(self._calls))
        return self._statements(takewhile(_is_users_call, calls))

    def _statements(self, calls: Iterable[Activation]) -> list[Place]:
        files = ((self._file(call.code.co_filename), call.line) for call in calls)
        return [statement for file, line in files if file and (statement := file.statement_at(line))]

    def _mentions(self, reference: Reference) -> list[Place]:
        name, label = reference.name, reference.holder.label
        home = self._file(label.file)
        if reference.via in ("local", "closure"):
            names = label.name.split(".")
            functions = [place.node for place in home.places(FUNCTIONS)] if home else []
            found = [f for f in functions if getattr(f, "name", "") in names and binds(f, name)]
            return [each for function in found for each in variable(home, function, name)] if home else []
        others = sorted(self._users_files(name) - {label.file})[:_MAX_FILES]
        files = [file for file in (home, *map(self._file, others)) if file]
        if reference.via == "attribute":
            holder = self._holders.get(reference.holder.address)
            classes = () if holder is None else class_names(holder)
            return [each for file in files for each in attribute(file, name, classes)]
        imported = [each for file in files if file is not home for each in attribute(file, name, ("",))]
        return [*imported, *(each for file in files for each in variable(file, file.tree, name))]

    def _users_files(self, name: str) -> set[str]:
        codes = (*self._sources.users_codes, *(call.code for call in self._calls))
        return {code.co_filename for code in codes if name in code.co_names and _is_users(code.co_filename)}

    def _file(self, name: str) -> SourceFile | None:
        if name not in self._files:
            self._files[name] = SourceFile(name, tree) if name and (tree := parse(name)) else None
        return self._files[name]


def _is_users(file: str) -> bool:
    return not library_of(file)


def _is_name(name: str) -> bool:
    """A ModuleList's attributes are numbers, and a table's are `*`."""
    return name.isidentifier()


def _is_fresh(mentions: Sequence[Place]) -> bool:
    own = [each for each in mentions if _is_users(each.file.name)]
    given = any(name_of(each.node) in parameters(each.scope) for each in own)
    return (given or any(each.is_store for each in own)) and not fills_in(own)


def _is_private(reference: Reference, mentions: Sequence[Place]) -> bool:
    """Whether these mentions are all that could read it: the program made it, and names it in no string."""
    made = any(each.is_store and _is_users(each.file.name) for each in mentions)
    if reference.via != "attribute":
        return made
    constants = (place.node for file in {each.file for each in mentions} for place in file.places(ast.Constant))
    return made and all(getattr(node, "value", None) != reference.name for node in constants)


def _entries(mentions: Sequence[Place], between: Sequence[Reference]) -> list[Place]:
    """Where containers are nested, follow each mention into the inner one: `history["loss"]`."""
    found = []
    for each in mentions:
        for _ in between:
            if each.subscript:
                each = each.parent
            elif each.method in ("setdefault", "get"):
                each = each.parent.parent
        found.append(each)
    return found


def _is_users_call(call: Activation) -> bool:
    return _is_users(call.code.co_filename)
