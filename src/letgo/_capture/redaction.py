"""Takes the program's data out of names. A name is kept only if it is made of words from the program's code."""

import re
import sys
from collections.abc import Iterable
from dataclasses import replace
from itertools import compress
from operator import attrgetter

from letgo._capture import _heap
from letgo._capture.labels import loaded, module_file
from letgo._capture.vocabulary import IDENTIFIER, LIBRARY_TEXT, TEXT, Vocabulary
from letgo._model.graph import Edge, Graph, Label
from letgo._model.names import HEXADECIMAL, HIDDEN, NUMBER, SERIAL
from letgo._model.report import Culprit

# Marks that remember an answer, so that code which is loaded later does not rename a slot between two captures.
_KEPT, _UNNUMBERED, _DROPPED = 16, 32, 64
_USED = IDENTIFIER | TEXT
_DEFINED = _USED | LIBRARY_TEXT  # for what a `class`, a `def` or a module's own statement may have named
_NAMED = frozenset({"attribute", "global", "local", "closure", "default", "context", "value", "field"})

_MAX_INDEX_DIGITS = 3  # layers, experts and ranks are counted in hundreds; a longer number may identify someone
_LONG_NUMBER = re.compile(rf"(?:\d[._]*){{{_MAX_INDEX_DIGITS + 1}}}|{HEXADECIMAL}")
_MIN_HALF = 3  # characters in each half of `ParametrizedLinear`; any shorter string is some variable's name
_MAX_NAME = 100  # characters
_HEXADECIMAL = re.compile(HEXADECIMAL)
_WORD = re.compile(r"\w+")
_KEY = re.compile(r"[A-Za-z_][A-Za-z0-9_.]{0,31}")
_LIKE_A_SECRET = re.compile(r"(?=(?:[A-Za-z]*[0-9]){3})[A-Za-z0-9]{12}|[A-Za-z0-9]{20}")


def redact(graph: Graph, afresh: bool = False) -> Graph:
    """`afresh` forgets the earlier answers: this capture starts a series, and is compared with none before it."""
    if afresh:
        _heap.drop_marks(_KEPT | _UNNUMBERED | _DROPPED)
    names, nodes, edges = _Names(), graph.nodes, list(graph.edges)
    for at in compress(range(len(edges)), map(_NAMED.__contains__, map(attrgetter("via"), edges))):
        edge = edges[at]
        if edge.name and (name := names.of_edge(edge, graph)) != edge.name:
            edges[at] = Edge(edge.source, edge.target, edge.via, name, edge.hidden)
    labels = set(map(attrgetter("label"), nodes))
    if changed := {label: new for label in labels if (new := names.of_label(label)) != label}:
        nodes = tuple(node._replace(label=changed[node.label]) if node.label in changed else node for node in nodes)
    return replace(graph, nodes=nodes, edges=tuple(edges))


def redact_lines(lines: Iterable[Culprit]) -> tuple[Culprit, ...]:
    """For lines of this process. A stack may have C++ frames too, whose names are the compiler's."""
    names = _Names()
    return tuple(
        replace(line, file=names.of_file(line.file), function=names.of_code(line.function, line.file))
        if _is_generated(line.file) or line.file.endswith(".py")
        else line
        for line in lines
    )


class _Names:
    def __init__(self) -> None:
        self._vocabulary = Vocabulary()
        self._owners: dict[int, int] | None = None

    def of_edge(self, edge: Edge, graph: Graph) -> str:
        name, via = edge.name, edge.via
        if via == "value":
            fits = _KEY.fullmatch(name) and not _LIKE_A_SECRET.search(name)
            return self._word(name, _USED).replace(HIDDEN, "") if fits else ""
        if (via, name[0]) in (("field", "<"), ("default", "#")):  # letgo's own
            return name
        holder = self._owner(edge.source, graph)
        if via == "global" or holder.role == "class":
            shown = self._word(name, _DEFINED, holder.file)
            is_modules = shown != name and holder.role == "module"
            return name if is_modules and not self._vocabulary.has_source(holder.name, holder.file) else shown
        shown = self._word(name, _USED)
        return HIDDEN if not _heap.marks_of(name) & IDENTIFIER and _LIKE_A_SECRET.search(shown) else shown

    def of_label(self, label: Label) -> Label:
        role, kind, name, file, line, module = label
        if role in ("buffer", "root"):
            return label
        if role in ("function", "frame", "running"):
            name = self.of_code(name, file) if file else name  # one with no file is named in C
        elif role in ("module", "namespace"):
            name = self._module(name)
        elif role != "array":
            name = ".".join(self._class(part, module, file) for part in name.split("."))
        return Label(role, self._class(kind, module, file), name, self.of_file(file), line, self._module(module))

    def of_code(self, qualname: str, file: str) -> str:
        shown = _WORD.sub(lambda word: self._word(word[0], _DEFINED, file), qualname)
        return shown if shown == qualname or _is_generated(file) or self._vocabulary.read(file) else qualname

    def of_file(self, file: str) -> str:
        """What `compile()` was told to call a string. Its numbers stay, since they lead to a cell's source."""
        if not _is_generated(file):
            return file
        return _WORD.sub(lambda word: HIDDEN if self._word(word[0], _DEFINED) == HIDDEN else word[0], file)

    def _class(self, name: str, module: str, file: str) -> str:
        shown = name if name in ("", "<locals>") else self._word(name, _DEFINED, file)
        is_modules = shown != name and name in loaded(module)
        return name if is_modules and not self._vocabulary.has_source(module, module_file(module)) else shown

    def _module(self, name: str) -> str:
        package = name.partition(".")[0]
        is_imported = module_file(name) or package in sys.builtin_module_names or module_file(package)
        return name if is_imported or not name else self._word(name, _DEFINED)

    def _owner(self, node: int, graph: Graph) -> Label:
        """The object whose __dict__ this is, or the node itself."""
        if self._owners is None:
            plumbing = compress(graph.edges, map("plumbing".__eq__, map(attrgetter("via"), graph.edges)))
            self._owners = {
                edge.target: edge.source
                for edge in plumbing
                if graph.nodes[edge.source].label.role in ("module", "class")
            }
        return graph.nodes[self._owners.get(node, node)].label

    def _word(self, name: str, marks: int, file: str = "") -> str:
        question = f"{marks}\0{file}\0{name}"
        answer = _heap.marks_of(question)
        if not answer:
            if _heap.marks_of(name) & marks:  # which is never forgotten
                return name
            self._vocabulary.refresh()
            if file and not _heap.marks_of(name) & marks:
                self._vocabulary.read(file)
            _heap.mark_string(question, answer := _judge(name, marks))
        return name if answer == _KEPT else SERIAL.sub(NUMBER, name) if answer == _UNNUMBERED else HIDDEN


def _is_generated(file: str) -> bool:
    return file.startswith("<") and not file.startswith("<frozen ")


def _judge(name: str, marks: int) -> int:
    if _heap.marks_of(name) & marks:
        return _KEPT
    parts = _HEXADECIMAL.sub("0", name).split(".")
    if len(name) > _MAX_NAME or not all(_is_joined(part.split("_"), marks) for part in parts):
        return _DROPPED
    return _UNNUMBERED if _LONG_NUMBER.search(name) else _KEPT


def _is_joined(pieces: list[str], marks: int) -> bool:
    """Whether underscores join words of the code, which may have underscores of their own."""
    ends = [0]
    for end in range(1, len(pieces) + 1):
        if any(_is_word("_".join(pieces[start:end]), marks) for start in reversed(ends)):
            ends.append(end)
    return ends[-1] == len(pieces)


def _is_word(text: str, marks: int) -> bool:
    """A word of the code, or two run together, with or without a number after it; or only a number."""
    stem = text.rstrip("0123456789")
    if not stem or _heap.marks_of(stem) & marks or _heap.marks_of(text) & marks:
        return True
    capitals = (at for at in range(_MIN_HALF, len(stem) - _MIN_HALF + 1) if stem[at].isupper())
    return any(_heap.marks_of(stem[:at]) & marks and _heap.marks_of(stem[at:]) & marks for at in capitals)
