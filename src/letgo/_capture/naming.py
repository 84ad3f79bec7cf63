"""Names edges as a programmer would: a dict's value may be an attribute, and a cell's content is a variable."""

import re
from collections.abc import Sequence
from types import CodeType
from typing import Any

from letgo._model import _graph
from letgo._model.graph import Edge, Label, Via

# In the order of Via in native/heap/heap.h.
VIAS: tuple[Via, ...] = (
    *("plumbing", "attribute", "local", "context", "item"),
    *("value", "key", "member", "field", "internal", "chain", "item", "native", "storage"),
)
_PLUMBING, _ATTRIBUTE, _LOCAL, _CONTEXT, _ITEM, _VALUE, _KEY, _MEMBER, _FIELD, _INTERNAL, _CHAIN, _LISTED = range(12)
_NAME = re.compile(r"[\w.<> -]{0,100}")
# torch.nn.Module keeps its attributes in these.
_REGISTRIES = frozenset({"_modules", "_parameters", "_buffers"})

RawEdge = tuple[int, int, int, Any]


def name_edges(
    columns: Sequence[list[Any]], labels: Sequence[Label], details: Sequence[Any], sizes: Sequence[int]
) -> tuple[list[Edge], set[int]]:
    """Return the edges, and the dicts in which an object registers its parts."""
    sources, targets, codes, given = columns
    # An item of a list is just that, and there may be a million.
    vias: list[Via] = ["item"] * len(codes)
    names = list(map(str, given))
    places = [at for at, code in enumerate(codes) if code != _LISTED]
    raw = [(sources[at], targets[at], codes[at], given[at]) for at in places]
    parts = _Parts(raw, labels, details, sizes)
    meanings, variables = parts.meanings, parts.variables
    earlier: dict[tuple[int, int], tuple[Via, str]] = {}
    for at, (source, target, code, name) in zip(places, raw, strict=True):
        via, meaning = VIAS[code], meanings.get(source)
        if (target in meanings and (code == _PLUMBING or target in parts.inner)) or (
            target in variables and code in (_LOCAL, _ITEM, _VALUE)
        ):
            via, name = "plumbing", ""
        elif source in variables:
            via, name = "closure", variables[source]
        elif meaning and code == _VALUE and name:
            via = meaning
        elif meaning == "default" and code == _ITEM:
            via, name = "default", parts.defaults.get((source, target), f"#{name}")
        elif code == _INTERNAL:
            # An OrderedDict reports each key twice.
            via, name = earlier.get((source, target)) or ("item" if labels[source].type == "deque" else via, "")
        if type(name) is int:
            name = str(name)
        elif name and not name.isidentifier() and not _NAME.fullmatch(name):
            name = ""
        if code == _KEY:
            earlier[source, target] = via, name
        vias[at], names[at] = via, name
    return list(_graph.rows(Edge, sources, targets, vias, names, False)), parts.inner


class _Parts:
    """The dicts, tuples and cells that are part of another object, and what their contents mean to it."""

    def __init__(
        self, raw: Sequence[RawEdge], labels: Sequence[Label], details: Sequence[Any], sizes: Sequence[int]
    ) -> None:
        self.meanings: dict[int, Via] = {}
        self.variables: dict[int, str] = {}
        self.defaults: dict[tuple[int, int], str] = {}
        self.inner: set[int] = set()
        functions: dict[int, CodeType] = {}
        for source, target, code, name in raw:
            if code == _PLUMBING and name:
                self.meanings[target] = name
                if name in ("closure", "default"):
                    functions[target] = details[source]
            elif name == "__globals__" and labels[target].role == "namespace":
                self.meanings.setdefault(target, "global")
        for source, target, code, name in raw:
            if code == _ITEM and source in functions:
                self._name_item(source, target, name - sizes[source], functions[source])
            elif code == _LOCAL and labels[target].type == "cell":
                self.variables[target] = name
            elif (
                name in _REGISTRIES
                and labels[target].type in ("dict", "OrderedDict")
                and (code == _ATTRIBUTE or self.meanings.get(source) == "attribute")
            ):
                self._adopt(target)
        self._fold_thread_locals(raw)

    def _adopt(self, node: int) -> None:
        self.meanings[node] = "attribute"
        self.inner.add(node)

    def _name_item(self, source: int, target: int, position: int, code: CodeType) -> None:
        """The position is from the end, as defaults are matched with arguments."""
        if self.meanings[source] == "closure":
            self.variables[target] = code.co_freevars[position]
        elif code.co_argcount >= -position:
            self.defaults[source, target] = code.co_varnames[code.co_argcount + position]

    def _fold_thread_locals(self, raw: Sequence[RawEdge]) -> None:
        """A threading.local has a dict of threads, and in it a dict of attributes for each."""
        tables = {target for _, target, code, name in raw if code == _INTERNAL and name == "<threads>"}
        for source, target, code, _ in raw if tables else ():
            if source in tables and code == _VALUE:
                self._adopt(source)
                self._adopt(target)
