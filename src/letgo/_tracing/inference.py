"""Names lines from bytecode, for references that were not seen being made."""

import re
import sys
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from functools import partial
from types import CodeType, ModuleType

from letgo._catalogue.keepers import native_keeper
from letgo._model.graph import Label
from letgo._model.places import library_of
from letgo._model.report import Culprit
from letgo._model.suspect import Reference, Suspect
from letgo._tracing.bytecode import NAMED, lines_that_fill, lines_that_name, lines_that_store
from letgo._tracing.sources import Sources

Executed = Mapping[int, tuple[CodeType, set[int]]]  # by the id of the code: the lines of it that ran
_MAX_GUESSES = 2
_ATTACHING = re.compile("with_traceback")


class Inference:
    def __init__(self, sources: Sources, executed: Executed) -> None:
        self._sources, self._executed = sources, executed

    def for_cut(self, suspect: Suspect, path: Sequence[Reference], at: int) -> list[Culprit]:
        """The lines that could have made `path[at]`."""
        cut = path[at]
        way = [*path[:at][::-1], *(path[at + 1 :][::-1] if suspect.shape == "loop" else ())]
        files = [cut.holder.label.file, *(r.holder.label.file for r in (*way, *suspect.path))]
        files = [file for file in dict.fromkeys(files) if file][:4]
        if pattern := native_keeper([cut.name, *(reference.name for reference in way[: cut.via not in NAMED])]):
            return self._search(partial(lines_that_name, pattern=pattern), [f for f in files if not library_of(f)])
        is_error = [reference.name for reference in path[at + 1 : at + 2]] == ["__traceback__"]
        if cut.via == "local" and is_error and (attaching := self._attaching(cut)):
            return attaching
        if cut.via in NAMED:
            strangers = {reference.holder.label.name for reference in (*path, *suspect.path)} - {cut.holder.label.name}
            return self._stores(cut, files, strangers - {""})
        container = next((reference for reference in way if reference.via in NAMED), None)
        if container is None:
            return []
        found = self._search(partial(_lines_that_fill, container=container), files)
        if not found and container.via == "global":  # another module may fill it
            found = self._anywhere(partial(_lines_that_fill_global, name=container.name))
        return found or self._stores(container, files)

    def fills(self, reference: Reference) -> list[Culprit]:
        """The lines that ran, and add to the container that this reference names."""
        if reference.target.label.type not in ("list", "dict", "set", "deque", "defaultdict", "OrderedDict"):
            return []
        return self._search(partial(_lines_that_fill, container=reference), ())

    def writers(self, suspect: Suspect) -> list[Culprit]:
        """Every line that adds to the container at the suspect's cut, in the container's file or the user's code."""
        at = next((at for at, reference in enumerate(suspect.path) if reference.cut), 0)
        container = next((reference for reference in suspect.path[at::-1] if reference.via in NAMED), None)
        if suspect.shape != "rooted" or container is None or suspect.path[at].via in NAMED:
            return []
        home, owner = container.holder.label.file, container.holder.label.name
        found = []
        for code in self._sources.codes_in(home) + self._sources.users_codes:
            if container.via == "global" and code.co_filename != home:
                lines = _lines_that_fill_global(code, container.name) if _shares(code, container) else []
            elif container.via == "attribute" and "self" in code.co_varnames[:1]:  # another class has its own attribute
                lines = _lines_that_fill(code, container) if code.co_qualname.startswith(f"{owner}.") else []
            else:
                lines = _lines_that_fill(code, container)
            found += [_guess(code, line) for line in lines]
        return list(dict.fromkeys(found))

    def definition(self, label: Label) -> list[Culprit]:
        """The `class` or `def` line."""
        return [_guess(code, code.co_firstlineno) for code in self._code_of(label)]

    def _code_of(self, label: Label) -> list[CodeType]:
        codes = self._sources.codes_in(label.file)
        return _nearest([code for code in codes if code.co_qualname == label.name], label.line)

    def _attaching(self, local: Reference) -> list[Culprit]:
        """An exception that came as an argument leads back to the frame from the line that gives it a traceback."""
        codes = (code for code in self._code_of(local.holder.label) if not lines_that_store(code, "local", local.name))
        return [_guess(code, line) for code in codes for line in lines_that_name(code, _ATTACHING)[-1:]]

    def _stores(self, reference: Reference, files: Sequence[str], strangers: Collection[str] = ()) -> list[Culprit]:
        """`strangers` are other classes on the path, whose attribute of this name is another attribute."""
        label, find = reference.holder.label, partial(lines_that_store, via=reference.via, name=reference.name)
        if reference.via == "attribute":
            found = self._search(partial(find, strangers=strangers), files, scope=f"{label.name}.")
            # `self.name` in a file that has nothing to do with the holder is another attribute.
            return found or self._anywhere(lambda code: find(code, strangers={code.co_qualname.rpartition(".")[0]}))
        codes = self._sources.codes_in(label.file)
        if reference.via == "global":
            codes = [code for code in codes if code.co_name == "<module>" or code.co_flags & 1]  # not class bodies
            return self._best([(code, line) for code in codes for line in find(code)], "", label.line) or self._search(
                partial(lines_that_store, via="attribute", name=reference.name), ()
            )
        if reference.via == "local":
            codes = self._code_of(label)
        else:
            codes = [code for code in codes if f"{label.name}.".startswith(f"{code.co_qualname}.")]
        found = self._best([(code, line) for code in codes for line in find(code)], "", label.line)
        return found or self.definition(label)  # an argument

    def _anywhere(self, find: Callable[[CodeType], list[int]]) -> list[Culprit]:
        """The last resort: such lines in all of the user's code, if they are few."""
        found = dict.fromkeys(_guess(code, line) for code in self._sources.users_codes for line in find(code))
        return list(found) if len(found) <= _MAX_GUESSES else []

    def _search(self, find: Callable[[CodeType], list[int]], files: Sequence[str], scope: str = "") -> list[Culprit]:
        """Lines that ran in the traced call come first, then those of the nearest file that has any."""
        ran = [(code, line) for code, lines in self._executed.values() for line in find(code) if line in lines]
        for found in [ran] if ran else self._in_files(find, files):
            if found:
                scoped = [pair for pair in found if scope and pair[0].co_qualname.startswith(scope)]
                return self._best(scoped or found, files[0] if files else "", 0)
        return []

    def _in_files(
        self, find: Callable[[CodeType], list[int]], files: Sequence[str]
    ) -> Iterator[list[tuple[CodeType, int]]]:
        return ([(code, line) for code in self._sources.codes_in(file) for line in find(code)] for file in files)

    def _best(self, found: list[tuple[CodeType, int]], home: str, before: int) -> list[Culprit]:
        """Of a frame's stores, the last one before the line where it stopped; elsewhere, not the initial value."""

        def rank(pair: tuple[CodeType, int]) -> tuple[bool, ...] | tuple[bool, bool, bool, int]:
            code, line = pair
            foreign = code.co_filename != home and bool(library_of(code.co_filename))
            return foreign, code.co_name in ("__init__", "<module>"), line > before > 0, -line if before else line

        found = sorted(found, key=rank)[:_MAX_GUESSES]
        return [_guess(*pair) for pair in found if rank(pair)[0] == rank(found[0])[0]]


def _lines_that_fill(code: CodeType, container: Reference) -> list[int]:
    """A variable of the same name in another function is another variable."""
    if container.via in ("local", "closure"):
        outermost = container.holder.label.name.partition(".<locals>")[0]
        if code.co_qualname.partition(".<locals>")[0] != outermost:
            return []
    return lines_that_fill(code, container.via, container.name)


def _lines_that_fill_global(code: CodeType, name: str) -> list[int]:
    """As `module.name` or an imported `name`; not a local of that name, nor a method's `self.name`."""
    variables = (*code.co_varnames, *code.co_cellvars, *code.co_freevars)
    ways = [via for via, shadow in (("global", name), ("attribute", "self")) if shadow not in variables]
    return [line for via in ways for line in lines_that_fill(code, via, name)]


def _shares(code: CodeType, container: Reference) -> bool:
    """Whether the code uses this global's name, and its module has no other object of that name."""
    if container.name not in code.co_names:
        return False
    namespaces = (vars(module) for module in list(sys.modules.values()) if type(module) is ModuleType)
    own = next((names for names in namespaces if names.get("__file__") == code.co_filename), {})
    return container.name not in own or id(own[container.name]) == container.target.address


def _nearest(codes: list[CodeType], line: int) -> list[CodeType]:
    """Of several definitions with one name, the one that the line is in."""
    return sorted(codes, key=lambda code: (code.co_firstlineno > line, abs(line - code.co_firstlineno)))[:1]


def _guess(code: CodeType, line: int) -> Culprit:
    return Culprit(code.co_filename, line, code.co_qualname, "inferred")
