"""Says in one phrase what holds the bytes: "kept by `history`"."""

from letgo._model import facts
from letgo._model.graph import ROOT_ROLES
from letgo._model.observation import Cut, Observation, Uncollectable
from letgo._render.findings.host import host_phrase
from letgo._render.findings.paths import code_of, expression, name_of

_NAMED = frozenset({"attribute", "global", "local", "closure", "default", "context"})
_CYCLES = {
    "": "in a cycle that only gc.collect() frees",
    "frozen": "in a frozen cycle that not even gc.collect() frees",
    "native": "in a cycle through native code that not even gc.collect() frees",
}
_SHELLS = {
    "shell_output": "the notebook's history of results (`Out`, `_`)",
    "prompt_output": "`_`, the prompt's last result",
    "shell_traceback": "the traceback of the last error (`sys.last_traceback`)",
    "shell_old_traceback": "the traceback of an earlier cell's error, until the next full collection",
}


def holder_phrase(seen: Observation) -> str:
    return _holder_phrase(seen) + ", in a DataLoader's worker" * seen.has(facts.InLoaderWorker)


def _holder_phrase(seen: Observation) -> str:
    if seen.has(facts.CopiedOnWrite):
        return f"copied from the parent's {keeper_of(seen)}"
    if seen.cut and seen.has(facts.KeptByShell):
        return f"kept by {_SHELLS[seen.cut.pattern]}"
    if phrase := host_phrase(seen):
        return phrase
    if origin := seen.fact(facts.NativeOrigin):
        return f"allocated by {origin.name}{_native_fate(seen)}"
    if seen.has(facts.GpuWarmUp):
        return "probably in the caches of the GPU's libraries"
    if unseen := seen.fact(facts.Unattributed):
        source = "malloc" if unseen.allocator == "malloc" else f"{unseen.allocator}'s allocator"
        return f"taken from {source} and owned by no object that letgo can see"
    if seen.holder == "cycle":
        stuck = seen.fact(Uncollectable)
        return "once, " * bool(seen.series and not seen.grows) + _CYCLES[stuck.reason if stuck else ""]
    return f"{'saved for backward and ' * seen.has(facts.SavedForBackward)}kept by {keeper_of(seen)}"


def keeper_of(seen: Observation) -> str:
    if kept := seen.fact(facts.KeptByPython):
        return {
            "module": "`sys.modules`, as every imported module is",
            "globals": f"{name_of(kept.root)}, as its globals",
            "frame": "its thread, until it returns",
        }[kept.role]
    if seen.has(facts.InFlight):
        return "a running expression, or by native code"
    frames = seen.cut.frames if seen.cut else 0
    return keeper_at(seen.cut or Cut(())) + f", in each of {frames:,} frames" * (frames > 1)


def keeper_at(cut: Cut) -> str:
    marked = cut.marked
    if cut.pattern == "module_table":
        return "`sys.modules`"
    if marked is None or cut.root is None or cut.root.label.role not in ROOT_ROLES:
        return "native code that letgo cannot see into"
    if marked.is_gradient:
        return f"the gradients of {cut.entries:,} tensors" if cut.entries > 1 else "a gradient"
    way = cut.path[: cut.path.index(marked) + 1]
    text = expression(way, cut.entries).removesuffix("[*]").removesuffix(".*")
    if text and all(reference.via in ("attribute", "item", "value", "field") for reference in way[1:-1]):
        return f"`{text}`" + (f" in {code_of(way[0].holder)}" if way[0].via == "local" else "")
    named = next((one for one in reversed(way) if one.via in _NAMED and one.name != "*"), None)
    if named is None:
        return name_of(way[0].holder)
    if named.via == "default":
        return f"a default argument of {name_of(named.holder)}"
    return f"`{named.name}` of {name_of(named.holder)}" if named.name else name_of(named.holder)


def _native_fate(seen: Observation) -> str:
    if seen.holder == "cycle":
        return ", that only gc.collect() frees"
    if seen.has(facts.LibraryCache):
        return ", in a bounded cache"
    return " and never freed" if seen.grows else " and still held"
