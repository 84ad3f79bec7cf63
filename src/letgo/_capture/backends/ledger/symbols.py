"""Gives native frames their function names, and their lines where there is debugging information."""

import contextlib
import ctypes
import functools
import os
import re
import shutil
import subprocess
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import replace
from itertools import groupby, islice

from letgo._capture.backends.ledger.elf import read_symbols
from letgo._model.ledger import Frame, Ledger, Site

LINE_SECONDS = 20
Build = tuple[int, int]

# By module and build, then offset. Searching libtorch takes a good part of a second.
_known: dict[tuple[str, Build, bool], dict[int, Frame]] = defaultdict(dict)


def with_symbols(ledger: Ledger, lines: bool = False) -> Ledger:
    """`lines` may start addr2line, so it is not for use inside the watched program."""
    wanted: dict[str, set[int]] = defaultdict(set)
    for site in ledger.sites:
        for frame in _worth_naming(site):
            if frame.module in ledger.builds and not frame.function:
                wanted[frame.module].add(frame.offset)
    named: dict[Frame, Frame] = {}
    for module, offsets in wanted.items():
        known = _known[module, ledger.builds[module], lines]
        if (missing := offsets - known.keys()) and _is_build(module, ledger.builds[module]):
            known.update(_name(module, missing, lines))
        named.update((Frame(module, offset), known[offset]) for offset in offsets & known.keys())
    sites = (replace(site, frames=tuple(named.get(frame, frame) for frame in site.frames)) for site in ledger.sites)
    return replace(ledger, sites=tuple(sites))


def _worth_naming(site: Site) -> Iterator[Frame]:
    """The runtime's function, the library that called it, and, unless Python says where, who called that."""
    if site.allocator:
        return
    callers = site.callers
    yield from site.frames[: len(site.frames) - len(callers)][-1:]
    modules = 1 if any(frame.is_python for frame in callers) else 3
    for _, frames in islice(groupby(callers, lambda frame: frame.module), modules):
        yield from frames


def _is_build(module: str, build: Build) -> bool:
    try:
        status = os.stat(module)
    except (OSError, ValueError):
        return False
    return os.path.isabs(module) and os.path.isfile(module) and (status.st_size, status.st_mtime_ns) == build


def _name(module: str, offsets: set[int], lines: bool) -> dict[int, Frame]:
    calls = [offset - 1 for offset in offsets]  # a return address may be past its function's end
    symbols = read_symbols(module, calls)
    places = _places(module, calls) if lines and symbols.has_lines else {}
    functions = {call: plain_name(_demangled(name)) for call, name in symbols.functions.items()}
    frames = {call + 1: Frame(module, call + 1, functions.get(call, "")) for call in calls}
    for call, (function, file, line) in places.items():
        frames[call + 1] = Frame(module, call + 1, function or functions.get(call, ""), file, line)
    return frames


def _places(module: str, addresses: list[int]) -> dict[int, tuple[str, str, int]]:
    """Of the functions inlined at an address, the innermost that is not from a system or CUDA header."""
    tool = shutil.which("addr2line")
    if tool is None:
        return {}
    try:
        output = subprocess.run(
            [tool, "--addresses", "--functions", "--inlines", "--demangle", "-e", module],
            input="".join(f"{address:#x}\n" for address in addresses),
            capture_output=True,
            text=True,
            errors="replace",
            timeout=LINE_SECONDS,
        ).stdout
    except (OSError, subprocess.TimeoutExpired):
        return {}
    places = {}
    for address, block in re.findall(r"^0x([0-9a-f]+)\n((?:(?!0x).*\n)*)", output, re.MULTILINE):
        for function, file, line in re.findall(r"(.*)\n(.*):(\d+).*\n", block):
            if int(line) and not file.startswith("/usr/include/") and not file.endswith("/cuda_runtime.h"):
                places[int(address, 16)] = "" if function == "??" else plain_name(function), file, int(line)
                break
    return places


def plain_name(name: str) -> str:
    """`ns::Plan::make` from `void ns::Plan<int>::make(long) const [clone .cold]`."""
    name = name.replace("(anonymous namespace)::", "")
    name, operators = re.subn(r"\boperator\b.*", "", name)
    while (shorter := re.sub(r"<[^<>]*>|\([^()]*\)|\[[^][]*\]|\{[^{}]*\}", "", name)) != name:
        name = shorter
    words = [word for word in (name + "operator" * operators).replace(" const::", "::").split() if word != "const"]
    return words[-1].partition(".")[0].replace("::::", "::") if words else ""


@functools.cache
def _cpp_runtime() -> ctypes.CDLL | None:
    with contextlib.suppress(OSError):
        return ctypes.CDLL("libstdc++.so.6")
    return None


def _demangled(name: str) -> str:
    runtime = _cpp_runtime() if name.startswith("_Z") else None
    if runtime is None:
        return name
    demangle = runtime["__cxa_demangle"]
    demangle.restype = ctypes.c_void_p
    text = demangle(name.encode(), None, None, None)
    if not text:
        return name
    try:
        return ctypes.string_at(text).decode(errors="replace")
    finally:
        ctypes.CDLL(None).free(ctypes.c_void_p(text))
