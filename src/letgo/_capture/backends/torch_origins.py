"""Who allocated each live block, where PyTorch is recording its memory history."""

import importlib
from collections import defaultdict
from collections.abc import Collection, Iterator
from contextlib import contextmanager
from itertools import takewhile
from typing import Any

from letgo._formats.snapshot.stacks import Stacks
from letgo._model.capture import Origin
from letgo._model.places import OWN_FOLDER
from letgo._model.stacks import blamed_frames


class _LazyInductor:
    """Stands for the module, and is the module to any other thread that uses it meanwhile."""

    def __getattr__(self, name: str) -> Any:
        if name == "codecache":
            raise AttributeError(name)
        return getattr(importlib.import_module("torch._inductor"), name)


@contextmanager
def inductor_left_alone(torch: Any) -> Iterator[None]:
    """To name frames, torch looks for `torch._inductor.codecache`. That would import dynamo, which pins the stack."""
    namespace, stand_in = vars(torch), _LazyInductor()
    namespace.setdefault("_inductor", stand_in)
    try:
        yield
    finally:
        if namespace.get("_inductor") is stand_in:
            del namespace["_inductor"]


def origins_in(segments: list[dict[str, Any]], buffers: Collection[tuple[str, int]]) -> Iterator[Origin]:
    """`buffers` are devices and addresses."""
    stacks, addresses = Stacks(), defaultdict(list)
    for segment in segments:
        device = f"cuda:{segment['device']}"
        for block in segment["blocks"]:
            if block["state"] == "active_allocated" and (device, block["address"]) in buffers:
                addresses[device, stacks.number(block.get("frames"))].append(block["address"])
    table = stacks.all()
    for (device, number), found in addresses.items():
        stack = tuple(takewhile(lambda frame: not frame.file.startswith(OWN_FOLDER), table[number]))
        if lines := blamed_frames(stack):
            yield Origin(device, tuple(found), lines)
