"""Words a path: as hops for a diagram, and as the Python expression that follows it."""

from collections.abc import Sequence
from dataclasses import replace
from itertools import groupby

from letgo._model.graph import NATIVE_HELD, OWN, ROOT_ROLES, Node
from letgo._model.observation import Cut
from letgo._model.places import library_of, short_path
from letgo._model.report import Hop, Link
from letgo._model.suspect import Reference

MAX_HOPS = 14
_SIZED = frozenset({"list", "dict", "set", "OrderedDict", "defaultdict"})


def name_of(node: Node) -> str:
    role, kind, name = node.label.role, node.label.type, node.label.name
    if node.flags & OWN:
        return "letgo's own call"
    if role in ("frame", "running"):
        where = code_of(node)
        return f"{'running ' * (role == 'running')}{kind} of {where}" if kind == "frame" else f"{kind} {where}"
    if role == "function":
        return f"{'bound method' if kind == 'method' else 'function'} {_short(name)}()"
    if role in ("module", "class"):
        return f"{role} {_short(name)}"
    if role == "namespace":
        return f"a copy of the globals of {name}" if node.label.module else f"the globals of {name}"
    if role in ("root", "array"):
        return name if role == "root" else f"{kind} {name}".strip()
    if role == "buffer":
        return f"buffer on {name}"
    if role == "objects":
        return kind
    if kind == "_lru_cache_wrapper":
        return "lru_cache"
    return f"{kind} of {node.size:,}" if kind in _SIZED and node.size > 1 else kind


def code_of(frame: Node) -> str:
    return "top-level code" if frame.label.name == "<module>" else f"{_short(frame.label.name)}()"


def word_edge(reference: Reference, any_item: bool = False) -> str:
    via, name = reference.via, reference.name
    if via in ("global", "local", "closure", "context"):
        kind = {"closure": "closure variable", "context": "context variable"}.get(via, via)
        return f"{kind} `{name}`"
    if via == "default":
        return "default argument" if name.startswith("#") else f"default of `{name}`"
    if via in ("item", "value", "member"):
        return "[*]" if any_item or not name else f"[{name}]" if via == "item" else f'["{name}"]'
    if via == "chain":
        return f"a chain of {int(name):,} objects" if name.isdecimal() else "a chain of objects"
    if via in ("key", "internal", "storage") or not name:
        return {"key": "a key", "storage": "storage"}.get(via, "holds")
    if name.isdecimal():
        return f"[{name}]"
    return name.strip("<>") if name.startswith("<") else f".{name}"


def diagram(cut: Cut) -> tuple[Hop, ...]:
    """Each further path or loop, then the main path. Every cut is marked once."""
    if cut.root is not None:
        others = (hop for other in cut.other_paths for hop in _hops(other, many=cut.entries))
        stray = cut.root.label.role not in ROOT_ROLES and not cut.marked
        return (*others, *_hops(cut.path, many=cut.entries, root=cut.root if stray else None))
    loops: list[Hop] = []
    shown: set[Reference] = set()
    for loop in cut.other_paths:
        if loop and (not shown or any(reference.cut and reference not in shown for reference in loop)):
            fresh = [reference._replace(cut=reference.cut and reference not in shown) for reference in loop]
            loops = _hops(fresh, closed=True) + loops
            shown.update(loop)
    return (*loops, *_hops(cut.path))


def links(cut: Cut) -> tuple[Link, ...]:
    """Like references appear once, so a long chain is short."""
    references = (reference for path in (*cut.other_paths, cut.path) for reference in path)
    return tuple(dict.fromkeys(map(_link, references)))


def _link(reference: Reference) -> Link:
    holder, target = reference.holder.label, reference.target.label
    return Link(holder.type, reference.via, reference.name, target.type, reference.cut, holder.file, holder.line)


def _hops(references: Sequence[Reference], closed: bool = False, many: int = 0, root: Node | None = None) -> list[Hop]:
    """`many` says how many like objects the cut stands for. A `closed` path ends where it began."""
    found = []
    if root is not None:
        native = root.flags & NATIVE_HELD
        found.append(Hop("C++ code" if native else "native code", "a reference that no Python object holds", True))
        many = 0
    repeats = 1
    while len(references) > 1 and references[-1].via == "storage" and references[-1].holder.label.role != "array":
        references = references[:-1]  # the inner storage of a shared buffer
    for reference in references:
        edge = word_edge(reference, any_item=reference.cut and many > 1)
        repeats += reference.repeats - 1
        found.append(Hop(name_of(reference.holder), edge, reference.cut, _location(reference.holder), "", repeats))
        repeats = many if reference.cut and many > 1 else 1
    if closed:
        found[-1] = replace(found[-1], back_to="itself" if len(found) == 1 else found[0].holder)
    elif references and references[-1].via == "storage":
        found[-1] = replace(found[-1], edge="")
    elif last := references[-1].target if references else root:
        found.append(Hop(name_of(last), location=_location(last), repeats=repeats))
    return _shorten(_fold_callers(_fold_runs(found, references, skipped=root is not None)))


def expression(references: Sequence[Reference], many: int = 0) -> str:
    """As much as reads as Python, from the last variable before the cut; or "" if that says too little."""
    cut = next((at for at, reference in enumerate(references) if reference.cut), 0)
    variables = [at for at, one in enumerate(references[: cut + 1]) if one.via in ("global", "local", "closure")]
    if not variables:
        return ""
    references, cut = references[variables[-1] :], cut - variables[-1]
    first = references[0]
    home = first.holder.label  # a notebook's or a prompt's `__main__` has no file either
    foreign = first.via == "global" and (library_of(home.file) or not home.file) and home.name != "__main__"
    text = f"{home.name}.{first.name}" if foreign else first.name
    for at, reference in enumerate(references[1:MAX_HOPS], 1):
        edge = word_edge(reference, any_item=reference.cut and many > 1)
        if edge[0] not in ".[" or reference.holder.label.role == "autograd" or text.endswith(edge * 2):
            return "" if at == 1 < cut else text
        text += edge
    return text


def _fold_runs(found: list[Hop], references: Sequence[Reference], skipped: bool) -> list[Hop]:
    """An autograd graph, or a linked list, is one line."""
    runs: list[list[Hop]] = []
    kinds: list[str] = []
    for at, hop in enumerate(found[skipped:]):
        holder = references[at].holder if at < len(references) else references[-1].target if references else None
        kind = "autograd node" if holder and holder.label.role == "autograd" else hop.holder
        last = runs[-1][-1] if runs and kinds[-1] == kind else None
        if last and not last.cut and (kind == "autograd node" or hop.edge == last.edge):
            runs[-1].append(hop)
        else:
            runs.append([hop])
            kinds.append(kind)
    return found[:skipped] + [
        replace(run[-1], holder=kind, repeats=sum(hop.repeats for hop in run)) if run[1:] else run[0]
        for run, kind in zip(runs, kinds, strict=True)
    ]


def _fold_callers(found: list[Hop]) -> list[Hop]:
    """The frames that a path only passes through are one line."""
    folded = found[:1]
    for passing, group in groupby(found[1:], key=lambda hop: hop.edge == ".f_back" and not hop.cut):
        run = list(group)
        if passing and len(run) > 1:
            first, last = (hop.holder.removeprefix("frame of ") for hop in (run[0], run[-1]))
            name = f"{sum(hop.repeats for hop in run):,} frames, from {first} up to {last}"
            run = [replace(run[-1], holder=name, location="", repeats=1)]
        folded += run
    return folded


def _shorten(found: list[Hop]) -> list[Hop]:
    if len(found) <= MAX_HOPS:
        return found
    cuts = [at for at, hop in enumerate(found) if hop.cut]
    kept = {0, 1, *range(len(found) - 5, len(found)), *(at + near for at in cuts for near in (-1, 0, 1, 2))}
    shortened: list[Hop] = []
    for at, hop in enumerate(found):
        if at in kept:
            shortened.append(hop)
        elif at - 1 in kept:
            shortened.append(hop if at + 1 in kept else Hop("… more holders", hop.edge))
        else:
            shortened[-1] = replace(shortened[-1], edge=hop.edge, repeats=shortened[-1].repeats + 1)
    return shortened


def _location(node: Node) -> str:
    label = node.label
    if label.role in ("frame", "running", "function") and label.file and not node.flags & OWN:
        return f"{short_path(label.file)}:{label.line}"
    return short_path(label.file) if label.role in ("module", "class") else ""


def _short(qualname: str) -> str:
    return qualname.rpartition("<locals>.")[2]
